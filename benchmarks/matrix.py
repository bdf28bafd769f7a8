"""Every method, verb and resume on whatever device `auto` takes, at tiny sizes: python benchmarks/matrix.py

It all runs in this one process, and takes seconds on a GPU.
"""

import signal
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
from generated import make_folders
from PIL import Image

import taxoseg
from taxoseg.common.console import silenced
from taxoseg.common.errors import Interrupted
from taxoseg.training.state import Checkpointer

TINY = {"model": "test_resnet/light", "weights": "random", "steps": 3, "size": 64, "batch_size": 2, "width": 32}
FROZEN = {"model": "test_vit/light", "frozen": True}
TRAININGS = {
    "hsnet, psp": {"method": "hsnet", "model": "test_resnet/psp", "optimiser": "sgd"},
    "hsnet with a bottleneck, recomputed": {"method": "hsnet", "hsnet": {"bottleneck": True}, "recompute": True},
    "dependency, ccnet": {"method": "dependency", "model": "test_resnet/ccnet", "optimiser": "adamw"},
    "tree, a transformer, accumulated": {"method": "tree", "model": "test_vit/fcn", "accumulate": 2, "ema": 0.9},
    "windows, at every pixel": {"model": "test_vit/light", "attention_window": 2, "detail": "fine", "size": 96},
    "frozen, in folds": {**FROZEN, "folds": 2},
    "sparse, propagated": {**FROZEN, "sparse": True, "propagate": True},
    "timed": {"steps": None, "minutes": 0.08},
}


def cases(root):
    data, run = make_folders(root, 5, 5, 3, (96, 64)), root / "flat"
    images = data / "images" / "val"

    def train(name, **changes):
        assert 0 <= taxoseg.train(data, root / name, **TINY | changes)["miou"] <= 1

    def resume(name, **changes):
        save = Checkpointer.save_if_due

        def stop(self, last=False):
            signal.raise_signal(signal.SIGTERM)
            save(self, last)

        try:
            with mock.patch.object(Checkpointer, "save_if_due", stop):
                train(name, **changes)
        except Interrupted:
            return train(name, resume=True, **changes)
        raise AssertionError("The run did not stop.")

    def agrees(name, **options):
        masks = [
            taxoseg.predict(run, images, root / f"{name}-{device}", device=device, **options)[0]
            for device in ("auto", "cpu")
        ]
        assert np.mean(np.equal(*map(Image.open, masks))) > 0.9

    def label():
        with taxoseg.Labeller(
            images, root / "labels", data / "taxonomy.yaml", backbone="test_resnet", weights="random"
        ) as project:
            for i in range(2):
                project.mark("val5.jpg", 20 + 40 * i, 30, f"class {i}")
            assert project.questions(2)

    def serve():
        from taxoseg.web.serve.workers import Workers

        workers = Workers(taxoseg.load(run), 1)
        assert workers.model(images / "val5.jpg").labels.shape == (64, 96)
        workers.close()

    def ablate():
        (study := root / "study.yaml").write_text("rows:\n- name: a\n- name: b\n  settings: {method: tree}\n")
        taxoseg.ablate(study, data, out=root / "study", seeds=1, **TINY)

    yield "flat", lambda: train("flat", steps=20)
    for i, (name, changes) in enumerate(TRAININGS.items()):
        yield name, lambda i=i, changes=changes: train(str(i), **changes)
    yield "a teacher", lambda: train("taught", teacher=run)
    yield "from a model", lambda: train("tuned", from_=run)
    yield "resume, all methods", lambda: resume("resumed", method="hsnet,dependency,tree")
    yield "resume, frozen", lambda: resume("resumed-frozen", **FROZEN)
    yield "eval, with a report", lambda: taxoseg.evaluate(run, data, report=root / "a.html", compare=root / "tuned")
    yield "eval --tta", lambda: taxoseg.evaluate(run, data, tta=True)
    yield "predict", lambda: agrees("plain", confidence=True, measure=True)
    yield "predict --tta --tile", lambda: agrees("tiled", tta=True, tile=True)
    yield "suggest", lambda: taxoseg.suggest(run, data, out=root / "suggested.yaml")
    yield "ablate", ablate
    yield "label", label
    yield "serve's workers", serve
    yield "export", lambda: taxoseg.export(run, out=root / "model.onnx")


def run_all():
    """Whether all have passed."""
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        for count, (name, case) in enumerate(cases(Path(folder)), 1):
            try:
                with silenced(True):
                    case()
            except Exception:
                print(f"Case {count}, {name}, has failed:\n{traceback.format_exc(-6)}", flush=True)
                failed.append(name)
    print(f"{count - len(failed)} of {count} cases have passed.", flush=True)
    return not failed


if __name__ == "__main__":
    sys.exit(not run_all())
