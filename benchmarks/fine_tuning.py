"""A GPU's recipe against a CPU's, at a size that a CPU can afford: python benchmarks/fine_tuning.py ROWS DATA

DATA holds camvid/ and clothing/. ROWS are like camvid:400:0.012, with commas: the data set, which may also be `ten`
for ten of CamVid's training images; the steps; and `backbone_lr`, or `frozen`, or `default` for the usual rate.
"""

import sys
import tempfile
import time
from pathlib import Path

from gpu import ten_images

import taxoseg
from taxoseg.common.console import silenced

print("| data | steps | backbone_lr | seconds | val mIoU |\n| --- | ---: | ---: | ---: | ---: |")
for name, steps, rate in (row.split(":") for row in sys.argv[1].split(",")):
    with tempfile.TemporaryDirectory() as folder, silenced(True):
        root, began = Path(sys.argv[2]), time.monotonic()
        data = ten_images(root / "camvid", Path(folder, "ten")) if name == "ten" else root / name
        settings = {"frozen": rate == "frozen", "backbone_lr": None if rate in ("frozen", "default") else float(rate)}
        scores = taxoseg.train(data, Path(folder, "run"), size=128, batch_size=16, steps=int(steps), **settings)
    print(f"| {name} | {steps} | {rate} | {time.monotonic() - began:.0f} | {100 * scores['miou']:.1f} |", flush=True)
