"""Run the named benchmarks, or all of them. Each wants the machine to itself."""

import argparse
import importlib
import time

NAMES = ("sync", "load", "verify", "cores", "updates", "fleet", "shards", "memory", "limits")
NAMES += ("shaping", "cutover", "scale", "ceilings")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
names = parser.parse_args().names or NAMES
if unknown := sorted(set(names) - set(NAMES)):
    parser.error(f"there is no benchmark {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
for name in names:
    print(f"## {name}\n", flush=True)
    began = time.monotonic()
    importlib.import_module(f"benchmarks.{name}").main()
    print(f"\nIt took {time.monotonic() - began:.0f} s.\n", flush=True)
