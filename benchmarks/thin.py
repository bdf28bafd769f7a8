"""Lines two pixels wide in images of 1024x1024: python benchmarks/thin.py [ROWS]

Each row trains on twelve generated images with no flag, and is scored on six others. ROWS is any of cracks, wires and
unaided, with commas. `unaided` is the cracks at the size and the detail that thick objects would get.
"""

import sys
import tempfile
import time
from pathlib import Path

from generated import make_lines

import taxoseg

ROWS = {"cracks": ("cracks", {}), "wires": ("wires", {}), "unaided": ("cracks", {"size": 560, "detail": "deep"})}

print("| | seconds | IoU of the lines |\n| --- | ---: | ---: |")
for row in sys.argv[1].split(",") if sys.argv[1:] else ROWS:
    with tempfile.TemporaryDirectory() as folder:
        kind, settings = ROWS[row]
        data, began = make_lines(Path(folder), kind, 12, 6), time.monotonic()
        scores = taxoseg.train(data, Path(folder, "run"), **settings)
        print(f"| {row} | {time.monotonic() - began:.0f} | {100 * scores['iou'][kind]:.1f} |", flush=True)
