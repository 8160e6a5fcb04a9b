"""Check many random graphs: `python tests/compiler/many_graphs.py FIRST END`.

The seed also decides the dtype, the processor, the guard zones, empty axes and special values.
Most graphs are short, as they show a fault as well and compile sooner.
"""

import faulthandler
import os
import platform
import sys
import tempfile

import numpy as np
from random_graphs import RandomGraph


def check(seed):
    os.environ["BACKPASS_CHECK"] = "1" if seed % 11 < 8 else ""
    if platform.machine() == "x86_64":
        os.environ["BACKPASS_CPU"] = ["", "", "", "haswell", "x86-64"][seed // 13 % 5]
    special = (np.nan, np.inf, -np.inf) if seed % 3 == 0 else ()
    dtype = (np.float32, np.float64)[seed % 2]
    RandomGraph(
        seed, dtype, seed % 4 > 1, seed % 7 == 0, special, 9 if seed % 17 < 2 else 3
    ).check()


if __name__ == "__main__":
    faulthandler.enable()
    seeds, failed = range(int(sys.argv[1]), int(sys.argv[2])), 0
    with tempfile.TemporaryDirectory() as os.environ["BACKPASS_CACHE_DIR"]:
        for seed in seeds:
            try:
                check(seed)
            except Exception as error:
                failed += 1
                print(seed, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
    print(f"{len(seeds) - failed} passed, {failed} failed")
    sys.exit(failed > 0)
