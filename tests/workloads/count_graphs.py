"""Counts the graphs that Inductor compiles, whatever cache sits above it.

Usage: count_graphs.py SCRIPT [ARGUMENT]...   runs SCRIPT, then prints "graphs N". While the file
that HOLD names is there, a compile that has begun does not go on.
"""

import os
import runpy
import sys
import time

from torch._dynamo.repro import after_aot


def watch(during=lambda: None):
    """Returns a list that grows with each compile from now on. `during` is called inside each."""
    # Each compile begins with a call of this. Replacing a function of Inductor's own would be
    # foreign code in the compiler, and keep the graphs out of the cache.
    compiles, original = [], after_aot.save_graph_repro

    def counted(*arguments, **keywords):
        compiles.append(None)
        while os.path.exists(os.environ.get("HOLD", "")):
            time.sleep(0.02)
        during()
        return original(*arguments, **keywords)

    after_aot.save_graph_repro = counted
    return compiles


if __name__ == "__main__":
    compiles = watch()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    print("graphs", len(compiles))
