"""What the class tree is worth to the default model: python benchmarks/tree.py PART DATA OUT

DATA holds camvid/ and camvid32/. PART is any of tune, methods, papers, cheap-labels and suggested, with commas.
Finished runs in OUT are kept. These are measures of accuracy, not of time: the frozen backbone gives the same maps in
every run, so they are computed once for all.
"""

import hashlib
import json
import statistics
import sys
from pathlib import Path

import torch

import taxoseg
from taxoseg.models.backbone import Backbone

SEEDS = 3
SETTINGS = {"steps": 600, "frozen": True, "attention_window": 0, "detail": "shallow"}


def share_features():
    forward, known = Backbone.forward, {}

    def remembered(self, image):
        key = hashlib.sha256(image.permute(0, 2, 3, 1).contiguous().cpu().numpy()).digest()
        if key not in known:
            known[key] = forward(self, image)
        return known[key]

    Backbone.forward = remembered


def measures(scores):
    """A class that the split lacks is a zero in the mIoU if it is predicted. The second figure leaves it out."""
    held = [scores["iou"][node["name"]] for node in scores["tree"] if node["pixels"] and node["name"] in scores["iou"]]
    return scores["miou"], statistics.mean(held), scores["levels"][0]["miou"], scores["cross_group_error"]


class Bench:
    def __init__(self, data, out):
        self.data, self.out = data.absolute(), out
        self.fine = {"images": self.data / "camvid/images", "masks": self.data / "camvid32/masks"}
        self.fine["taxonomy"] = self.data / "camvid32/taxonomy.yaml"

    def scores(self, name, seed, split, sources, gated, **settings):
        run = self.out / f"{name}-{seed}"
        if not (run / "metrics.json").exists():
            taxoseg.train(out=run, config=self.config(sources), seed=seed, overwrite=True, **SETTINGS, **settings)
        path = run / ("metrics.json" if split == "val" else "test.json" if gated else "ungated.json")
        if not path.exists():
            path.write_text(json.dumps(self.test(run, gated)))
        return json.loads(path.read_text())

    def test(self, run, gated):
        """Scored under the given tree, whichever tree the model was trained with."""
        model = taxoseg.load(run)
        if not gated:
            model.engine.network.gate = torch.nn.Identity()
        if model.taxonomy.parents == taxoseg.load(self.out / "flat-0").taxonomy.parents:
            return taxoseg.evaluate(model, split="test", **self.fine)
        taxoseg.predict(model, self.fine["images"] / "test", run / "test")
        return taxoseg.score(run / "test", split="test", **self.fine)

    def config(self, sources):
        self.out.mkdir(parents=True, exist_ok=True)
        (self.out / "sources.yaml").write_text(json.dumps({"data": sources}, default=str))
        return self.out / "sources.yaml"

    def row(self, name, sources=None, split="test", seeds=SEEDS, views=365, gated=True, **settings):
        runs = [
            self.scores(name, s, split, sources or [self.fine], gated, views=views, **settings) for s in range(seeds)
        ]
        cells = (
            f"{100 * statistics.mean(c):.2f}" + (f" ± {100 * statistics.stdev(c):.2f}" if seeds > 1 else "")
            for c in zip(*map(measures, runs))
        )
        print(f"| {name}{'' if gated else ', without its gate'} | {' | '.join(cells)} |", flush=True)

    def tune(self):
        self.row("flat", split="val", seeds=1, method="flat")
        for weight in (1, 4):
            self.row(f"tree-{weight}", split="val", seeds=1, method="tree", tree_weight=weight)
        for method in ("hsnet", "dependency"):
            self.row(method, split="val", seeds=1, method=method)

    def methods(self):
        self.row("flat", method="flat")
        self.row("tree-1", method="tree")
        self.row("tree-1", method="tree", gated=False)
        self.row("tree-shuffled", method="tree", shuffle_tree=True)

    def papers(self):
        for method in ("flat", "hsnet", "dependency"):
            self.row(method, method=method)

    def cheap_labels(self):
        few = self.out / "one-in-twenty"
        for split, every in (("train", 20), ("val", 1)):
            (few / split).mkdir(parents=True, exist_ok=True)
            for mask in sorted((self.fine["masks"] / split).iterdir())[every // 2 :: every]:
                (few / split / mask.name).write_bytes(mask.read_bytes())
        fine = {**self.fine, "masks": few.absolute()}
        coarse = {"path": self.data / "camvid", "taxonomy": self.data / "camvid32/taxonomy-coarse-labels.yaml"}
        self.row("flat", method="flat")
        self.row("tree-1", method="tree")
        self.row("fine-and-coarse", [fine, coarse], views=448, method="tree")
        self.row("fine-alone", [fine], views=72, method="tree")

    def suggested(self):
        self.row("flat", method="flat")
        if not (tree := self.out / "suggested.yaml").exists():
            taxoseg.suggest(self.out / "flat-0", out=tree, **self.fine)
        self.row("tree-suggested", [{**self.fine, "taxonomy": tree.absolute()}], method="tree", tree_gate=0)


if __name__ == "__main__":
    parts, data, out = sys.argv[1:]
    share_features()
    for part in parts.split(","):
        print(f"\n| {part} | mIoU | of true classes | top-level mIoU | cross-group error |\n| --- |{' ---: |' * 4}")
        getattr(Bench(Path(data), Path(out)), part.replace("-", "_"))()
