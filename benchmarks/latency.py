"""How fast trained models predict: python benchmarks/latency.py PART IMAGES RUN...

`command` times `taxoseg predict` on all the images, in turn with a bare forward pass of timm's DINOv2-S at 518x686.
`image` times each model from an array to its labels, beside FPN-R18 with random weights. Both take bf16 if the CPU has
it, unless the part is written as `command-fp32`.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from measure import in_turns, table, verb
from PIL import Image

import taxoseg
from taxoseg.runtime.hardware import choose_hardware

part, _, precision = sys.argv[1].partition("-")
images, *runs = map(Path, sys.argv[2:])
precision, files = precision or "auto", sorted(images.iterdir())
dtype = choose_hardware("cpu", precision).dtype
print(f"In {dtype}.")
torch.set_grad_enabled(False)
taxoseg.keep_freed_memory()


def command():
    bare = timm.create_model("vit_small_patch14_dinov2", num_classes=0, dynamic_img_size=True).eval().to(dtype)
    bare(batch := torch.randn(1, 3, 518, 686, dtype=dtype))
    with tempfile.TemporaryDirectory() as folder:

        def predict(run):
            verb(
                "predict", run, images, "--out", out := Path(folder, "out"), "--device=cpu", f"--precision={precision}"
            )
            shutil.rmtree(out)

        works = {"bare": lambda: [bare(batch) for _ in range(4)]}
        works |= {run.name: lambda run=run: predict(run) for run in runs} | {"after": works["bare"]}
        seconds = {name: own[0] for name, own in in_turns(works, 1, warm_up=0).items()}
    each = {"a bare pass, before and after": (seconds.pop("bare") + seconds.pop("after")) / 8}
    each |= {name: total / len(files) for name, total in seconds.items()}
    table({name: [value] for name, value in each.items()}, next(iter(each)), "ms")


def image():
    import segmentation_models_pytorch as smp

    photo = np.array(Image.open(files[0]))
    peer = smp.FPN("resnet18", encoder_weights=None, classes=11).eval().to(dtype, memory_format=torch.channels_last)
    batch = torch.randn(1, 3, 384, 480, dtype=dtype).contiguous(memory_format=torch.channels_last)
    works = {"FPN-R18": lambda: peer(batch).argmax(1)}
    models = {run.name: taxoseg.load(run, "cpu", precision=precision) for run in runs}
    works |= {name: lambda model=model: model(photo).labels for name, model in models.items()}
    table(in_turns(works, 7), "FPN-R18", "ms")


{"command": command, "image": image}[part]()
