"""Back-off beside plain rejection at the same error: python benchmarks/backoff.py SCORES.json...

Each file is the output of `taxoseg eval --json`, or a run's metrics.json.
"""

import json
import sys
from pathlib import Path

COLUMNS = ("error", "leaf_share", "unknown_share", "information", "rejection_information")

print(f"| scores | max error | {' | '.join(COLUMNS)} | calibration_error |\n| --- |{' ---: |' * (len(COLUMNS) + 2)}")
for name in sys.argv[1:]:
    scores = json.loads(Path(name).read_text())
    for promise in scores["backoff"]:
        cells = [f"{100 * value:.1f}" for value in (*map(promise.get, COLUMNS), scores["calibration_error"])]
        print(f"| {name} | {promise['max_error']} | {' | '.join(cells)} |")
