"""Counts the graphs that Inductor compiles, whatever cache sits above it.

Usage: count_graphs.py SCRIPT [ARGUMENT]...   runs SCRIPT, then prints "graphs N". While the file
that HOLD names is there, a compile that has begun does not go on.
"""

import os
import runpy
import sys
import time


def watch(during=lambda: None):
    """Returns a list that grows with each compile from now on. `during` is called inside each."""
    # Each compile begins by raising this limit. Wrapping a function of Inductor's instead would put
    # foreign code into the compiler, and so keep the graphs out of the cache.
    compiles, original = [], sys.setrecursionlimit

    def counted(limit):
        if sys._getframe(1).f_code.co_name == "codegen_and_compile":
            compiles.append(None)
            while os.path.exists(os.environ.get("HOLD", "")):
                time.sleep(0.02)
            during()
        original(limit)

    sys.setrecursionlimit = counted
    return compiles


if __name__ == "__main__":
    compiles = watch()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    print("graphs", len(compiles))
