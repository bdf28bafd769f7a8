"""taxoseg beside its peers: python benchmarks/peers.py PARTS [CAMVID]

PARTS is `all`, or any of those named below, with commas. Only the races need CAMVID. A GPU is used if there is one, at
larger sizes. Install the peers with `pip install -r benchmarks/requirements.txt`.
"""

import importlib
import shutil
import subprocess
import sys
import tempfile
from functools import partialmethod
from pathlib import Path

import numpy as np
from generated import LABEL_IDS, make_cities
from measure import Apart, command, in_turns, table, verb
from PIL import Image

import taxoseg

HERE = Path(__file__).parent
PARTS = "step,gradients,loading,hsnet,predict,scoring,race,race_fp32,race_bf16"
# resnet50c has the deep stem of mmsegmentation's ResNetV1c.
PSPNET = {"model": "resnet50c/psp", "output_stride": 8, "weights": "random", "size": "native"}
AS_PEER = {"optimiser": "sgd", "jaccard": 0, "loss_stride": 1}


def built(name, *arguments):
    """Imports its module only in the process that does the work."""
    module, function = name.split(".")
    return getattr(importlib.import_module(module), function)(*arguments)


def compare(works, rounds, count, unit="s"):
    """Against the first. Each work does the job `count` times."""
    works = {name: Apart(built, *arguments) for name, arguments in works.items()}
    seconds = {name: [total / count for total in own] for name, own in in_turns(works, rounds).items()}
    table(seconds, next(iter(works)), unit)
    print("\nPeak MB:", "; ".join(f"{name} {work.megabytes:,.0f}" for name, work in works.items()), flush=True)


class Bench:
    def __init__(self, root, gpu):
        self.root, self.device = root, "cuda" if gpu else "cpu"
        self.batch, self.crop, self.repeats = (8, (512, 1024), 20) if gpu else (2, (256, 512), 1)
        self.settings = dict(PSPNET, device=self.device, batch_size=self.batch, crop=self.crop)

    def our_step(self, reading=False, **changes):
        """With the peer's optimiser and loss, unless they are changed."""
        settings = self.settings | AS_PEER | changes
        settings = {name: value for name, value in settings.items() if value is not None}
        return "ours.step", self.root / "data", settings, self.repeats, reading

    def step(self):
        make_cities(self.root, 4, 1)
        theirs = (self.batch, self.crop, self.repeats)
        works = {
            "mmsegmentation": ("peer_mmseg.step", self.device, False, *theirs),
            "mmsegmentation, tuned": ("peer_mmseg.step", self.device, True, *theirs),
            "taxoseg, its optimiser and loss": self.our_step(),
            "taxoseg, our defaults": self.our_step(optimiser=None, jaccard=None, loss_stride=None),
            "taxoseg, its optimiser and loss, compiled": self.our_step(compile=True),
        }
        compare(works, 4, self.repeats)

    def loading(self):
        make_cities(self.root, 32, 1)
        works = {
            "a batch on the device": self.our_step(),
            "2048x1024 PNGs, cached": self.our_step(reading=True),
            "2048x1024 PNGs, decoded each time": self.our_step(reading=True, memory_gb=0, cache_gb=0),
        }
        compare(works, 4, self.repeats)

    def hsnet(self):
        make_cities(self.root, 4, 1)
        compare({method: self.our_step(method=method) for method in ("flat", "hsnet")}, 9, self.repeats)

    def trained(self):
        """The data, and a run that has begun to learn it."""
        data, run = make_cities(self.root, 4, self.repeats), self.root / "run"
        settings = self.settings | {"steps": 20, "crop": (256, 256), "val_images": 0}
        # In a process of its own, since a child's peak memory is never counted lower than its parent's size.
        command("-c", f"import taxoseg; taxoseg.train({str(data)!r}, {str(run)!r}, **{settings!r})")
        return data, run

    def gradients(self):
        data, run = self.trained()
        settings = self.settings | AS_PEER | {"from": run}
        loss, gradient = built("peer_mmseg.gradient_gap", data, settings)
        print(f"In fp32, mmsegmentation's loss differs from ours by {loss:.1e}, and its gradient by {gradient:.1e}.")

    def predict(self):
        data, run = self.trained()
        images, outs = sorted(data.glob("leftImg8bit/val/*/*")), [self.root / str(i) for i in range(4)]
        works = {
            "mmsegmentation": ("peer_mmseg.predict", self.device, False, run, images, outs[0]),
            "mmsegmentation, tuned": ("peer_mmseg.predict", self.device, True, run, images, outs[1]),
            "taxoseg": ("ours.predict", run, self.device, images, outs[2]),
            "taxoseg, fp32": ("ours.predict", run, self.device, images, outs[3], "fp32"),
        }
        compare(works, 3, self.repeats)
        first, *others = (np.asarray(Image.open(min(out.rglob("*.png")))) for out in outs)
        for name, mask in zip(list(works)[1:], others):
            expected = np.take(LABEL_IDS, first) if name.startswith("taxoseg") else first
            print(f"{name}: {np.mean(mask == expected):.4%} of the pixels agree with the first's.")
        print(f"It found {len(np.unique(first))} classes.")

    def scoring(self):
        """Whole commands. taxoseg starts with no notes on the files, and every peer must find its mIoU."""
        for instances, peers in ((True, ["cityscapesscripts"]), (False, ["torchmetrics", "torchmetrics-tuned"])):
            (root := self.root / str(instances)).mkdir()
            data, found = make_cities(root, 1, 500, instances), []

            def ours(root=root, data=data):
                shutil.rmtree(root / "notes", ignore_errors=True)
                verb("score", root / "predictions", data, TAXOSEG_CACHE=str(root / "notes"))

            def theirs(how, root=root, found=found):
                command(HERE / "peer_scoring.py", how, root)
                found.append(float((root / "miou.txt").read_text()))

            works = {how: lambda how=how, theirs=theirs: theirs(how) for how in peers}
            table(in_turns(works | {"taxoseg": ours}, 3, warm_up=0), peers[-1])
            miou = taxoseg.score(root / "predictions", data)["miou"]
            assert all(abs(miou - other) < 1e-6 for other in found), (miou, found)

    def race(self):
        """Test mIoU after whole commands of fixed lengths, all through one scorer."""
        camvid, gpu = Path(sys.argv[2]), self.device == "cuda"
        print("\n| | seconds | test mIoU |\n| --- | ---: | ---: |")
        for minutes in [2] if gpu else [0.5, 1, 2]:
            run = self.root / f"run-{minutes}"
            seconds, _ = verb("train", camvid, "--out", run, "--minutes", minutes, TAXOSEG_CACHE=f"{run}-notes")
            verb("predict", run, camvid / "images/test", "--out", run / "test")
            print(f"| taxoseg | {seconds:.0f} | {100 * taxoseg.score(run / 'test', camvid)['miou']:.1f} |", flush=True)

    def rival(self, how):
        camvid, minutes = Path(sys.argv[2]), 2 if self.device == "cuda" else 30
        command(HERE / "peer_smp.py", how, camvid, self.root / how, minutes)
        miou = taxoseg.score(self.root / how, camvid, split="test")["miou"]
        print(f"| FPN-R18, {how} | {60 * minutes} | {100 * miou:.1f} |", flush=True)

    race_fp32, race_bf16 = partialmethod(rival, "fp32"), partialmethod(rival, "bf16")


if __name__ == "__main__":
    has_gpu = int(subprocess.check_output([sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]))
    for part in sys.argv[1].replace("all", PARTS).split(","):
        print(f"\n## {part}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            getattr(Bench(Path(folder), has_gpu), part)()
