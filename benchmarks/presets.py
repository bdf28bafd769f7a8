"""Accuracy against time, for whole commands: python benchmarks/presets.py ROWS DATA OUT

DATA holds camvid/ and clothing/. ROWS are like camvid:default:5, with commas: the data set, the preset and the
minutes. A method may follow, as in clothing:default:5:flat. `fast` learns from the longest default run in OUT.
Finished runs there are kept.
"""

import json
import sys
from pathlib import Path

import yaml
from measure import verb

import taxoseg
from taxoseg.common.console import silenced

root, out = map(Path, sys.argv[2:])
print("| data | model | M | time | memory | size | steps | val mIoU | test mIoU | test boundary mIoU |")
print(f"| --- | --- |{' ---: |' * 8}")
for data, model, minutes, *method in (row.split(":") for row in sys.argv[1].split(",")):
    run, cost = out / "-".join([data, model, *method, minutes]), "|"
    if not (run / "metrics.json").exists():
        teachers = sorted(out.glob(f"{data}-default-*"), key=lambda path: float(path.name.rpartition("-")[2]))
        flags = [f"--method={name}" for name in method] + (["--teacher", teachers[-1]] if model == "fast" else [])
        seconds, megabytes = verb("train", root / data, "--out", run, "--model", model, "--minutes", minutes, *flags)
        cost = f"{seconds // 60:.0f}:{int(seconds % 60):02d} | {megabytes / 1000:.1f} GB"
    with silenced(True):
        test = taxoseg.evaluate(run, root / data, split="test")
    (run / "test.json").write_text(json.dumps(test))
    config, val = yaml.safe_load((run / "config.yaml").read_text()), json.loads((run / "metrics.json").read_text())
    scores = " | ".join(f"{100 * score:.1f}" for score in (val["miou"], test["miou"], test["boundary_miou"]))
    print(
        f"| {data} | `{model}` | {minutes} | {cost} | {config['size']} | {config['steps']:,} | {scores} |", flush=True
    )
