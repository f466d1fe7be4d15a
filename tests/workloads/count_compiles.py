"""Counts the times that JAX runs the XLA compiler, whatever cache sits above it.

Usage: count_compiles.py SCRIPT [ARGUMENT]...   runs SCRIPT, then prints "compiles N CPU_SECONDS".
"""

import runpy
import sys
import time

from jax._src import compiler


def watch():
    """Returns a list that gets the process's CPU time for each compile from now on."""
    compiles, original = [], compiler.backend_compile_and_load

    def counted(backend, module, executable_devices, options, host_callbacks):
        start = time.process_time()
        try:
            return original(backend, module, executable_devices, options, host_callbacks)
        finally:
            compiles.append(time.process_time() - start)

    compiler.backend_compile_and_load = counted
    return compiles


if __name__ == "__main__":
    compiles = watch()
    # Whole lines, and at once.
    sys.stdout.reconfigure(line_buffering=True, write_through=False)
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.stdout.write(f"compiles {len(compiles)} {sum(compiles)}\n")
