"""Time every feature through every interface: `python -m benchmarks [PART...]`."""

import subprocess
import sys

from benchmarks.timing import ROOT

PARTS = [
    "jobs",
    "training",
    "mars_step",
    "evaluating",
    "reading",
    "scoring",
    "large_logs",
    "multilabel",
    "reasons",
    "report",
    "page",
]

for part in sys.argv[1:] or PARTS:
    print(f"\n## {part}\n\n| Case | Ours | Against | Theirs | Ratio |\n{'|---' * 5}|", flush=True)
    # One process per part, so that imports and memory do not affect the next part.
    subprocess.run([sys.executable, "-m", f"benchmarks.{part}"], cwd=ROOT, check=True)
