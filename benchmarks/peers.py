"""taxoseg beside its peers: python benchmarks/peers.py PART [CAMVID]

PART is `all`, or any of step, loading, predict, hsnet, scoring and race, with commas. Only race needs CAMVID. A GPU is
used if there is one, at larger sizes. Install the peers with `pip install -r benchmarks/requirements.txt`.
"""

import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cities import make_cities
from measure import Apart, command, in_turns, table, verb

import taxoseg

HERE = Path(__file__).parent
# resnet50c has the deep stem of mmsegmentation's ResNetV1c.
PSPNET = {"model": "resnet50c/psp", "output_stride": 8, "weights": "random", "size": "native"}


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
        self.settings = dict(PSPNET, device=self.device, batch_size=self.batch, crop=self.crop, steps=1)

    def our_step(self, reading=False, **changes):
        """With the peer's optimiser and loss, unless they are changed."""
        settings = self.settings | {"optimiser": "sgd", "jaccard": 0, "loss_stride": 1} | changes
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

    def predict(self):
        data = make_cities(self.root, 2, self.repeats)
        images, run = sorted(data.glob("leftImg8bit/val/*/*")), self.root / "run"
        taxoseg.train(data, run, val_images=0, **self.settings)
        works = {
            "mmsegmentation": ("peer_mmseg.predict", self.device, False, images, self.root),
            "mmsegmentation, tuned": ("peer_mmseg.predict", self.device, True, images, self.root),
            "taxoseg": ("ours.predict", run, self.device, images, self.root / "out"),
        }
        compare(works, 3, self.repeats)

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
            table(in_turns(works | {"taxoseg": ours}, 1 if instances else 3, warm_up=0), peers[-1])
            miou = taxoseg.score(root / "predictions", data)["miou"]
            assert all(abs(miou - other) < 1e-6 for other in found), (miou, found)

    def race(self):
        """Test mIoU after whole commands of fixed lengths, all through one scorer."""
        camvid, gpu = Path(sys.argv[2]), self.device == "cuda"
        print("\n| | seconds | test mIoU |\n| --- | ---: | ---: |")
        for minutes in [2] if gpu else [0.5, 1, 2, 3]:
            run = self.root / f"run-{minutes}"
            seconds, _ = verb("train", camvid, "--out", run, "--minutes", minutes, TAXOSEG_CACHE=str(self.root))
            verb("predict", run, camvid / "images/test", "--out", run / "test")
            print(f"| taxoseg | {seconds:.0f} | {100 * taxoseg.score(run / 'test', camvid)['miou']:.1f} |", flush=True)
        for how in ("bf16", "fp32"):
            command(HERE / "peer_smp.py", how, camvid, self.root / how, minutes := 2 if gpu else 30)
            miou = taxoseg.score(self.root / how, camvid, split="test")["miou"]
            print(f"| FPN-R18, {how} | {60 * minutes} | {100 * miou:.1f} |", flush=True)


if __name__ == "__main__":
    has_gpu = int(subprocess.check_output([sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]))
    for part in sys.argv[1].replace("all", "step,loading,predict,hsnet,scoring,race").split(","):
        print(f"\n## {part}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            getattr(Bench(Path(folder), has_gpu), part)()
