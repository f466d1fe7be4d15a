"""Counts the graphs that Inductor compiles, whatever cache sits above it.

Usage: count_graphs.py SCRIPT [ARGUMENT]...   runs SCRIPT, then prints "graphs N". While the file
that HOLD names is there, a compile that has begun does not go on.
"""

import os
import runpy
import sys
import time

from torch._inductor import compile_fx


def watch(during=lambda: None):
    """Returns a list that grows with each compile from now on. `during` is called inside each."""
    compiles, original = [], compile_fx.fx_codegen_and_compile

    def counted(*arguments, **keywords):
        compiles.append(None)
        while os.path.exists(os.environ.get("HOLD", "")):
            time.sleep(0.02)
        during()
        return original(*arguments, **keywords)

    compile_fx.fx_codegen_and_compile = counted
    return compiles


if __name__ == "__main__":
    compiles = watch()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    print("graphs", len(compiles))
