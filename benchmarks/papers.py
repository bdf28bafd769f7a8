"""Whether the papers' methods help a small network: python benchmarks/papers.py DATA OUT [STEPS]

DATA holds camvid/, camvid32/ and clothing/. Each data set gets a process with one thread, which takes these steps:

1. Choose each paper's reading on val, with one seed, over the plain baseline.
2. Train flat and with each chosen reading over both baselines, with three seeds.
3. Add the control of any method that gains on val.
4. Score all of those runs on test.
5. Train flat for twice as long, to show how far the runs are from convergence.

Finished runs in OUT are kept. The tables are printed at the end, and the curves are drawn to OUT/papers-curves.svg.
"""

import json
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from matplotlib import pyplot as plt

import taxoseg
from taxoseg.report.study import study_markdown

NETWORK = {"model": "mobilenetv3_small_100.lamb_in1k/fcn", "width": 64, "output_stride": 16, "backbone_lr": 0.35}
SETTINGS = {**NETWORK, "size": 160, "crop": (112, 112), "validations": 8, "val_images": 50}
BASELINES = {"plain": {"jaccard": 0, "rare_share": 0}, "default": {}}
LEAST_GAIN = 0.005  # on val, for a method to get its control

_DEPENDENCY = {"method": "dependency", "dependency.channels": 4}
_STRONG = {**_DEPENDENCY, "dependency.seg_reduction": "sum", "dependency.pooling": "max"}
READINGS = {
    "HSNet": {
        "as built": {"method": "hsnet"},
        "every fourth pixel": {"method": "hsnet", "hsnet.loss_stride": 4},
        "no gradient into the maps that are matched": {"method": "hsnet", "hsnet.stop_gradient": "network"},
        "both matching terms at 0.1": {"method": "hsnet", "hsnet.forward_weight": 0.1, "hsnet.backward_weight": 0.1},
    },
    "DependencyNet": {
        "as built": _DEPENDENCY,
        "summed L_seg and max pooling": _STRONG,
        "those and a grouped classifier": {**_STRONG, "dependency.classifier": "grouped"},
    },
}
CONTROLS = {
    "HSNet": ("shuffled tree", {"shuffle_tree": True}),
    "DependencyNet": ("all-ones graph", {"dependency.graph": "ones"}),
}
FLAT = {"flat": {"method": "flat"}}


class Trial:
    def __init__(self, name, source, out, steps):
        self.name, self.source, self.out, self.steps = name, source, out, steps

    def study(self, title, baseline, rows, split="val", seeds=3):
        path = self.out / f"{self.name}-{title}-{split}.yaml"
        rows = [{"name": name, "settings": settings} for name, settings in rows.items()]
        path.write_text(json.dumps({"settings": BASELINES[baseline], "rows": rows}))
        options = {"seeds": seeds, "split": split, "steps": self.steps, **self.source, **SETTINGS}
        return taxoseg.ablate(path, out=self.out / self.name, **options)

    def ungated(self, split):
        """The mean mIoU of the `tree` runs once their gate is taken out."""
        scores = []
        for run in (self.out / self.name).glob("runs/tree-*/seed-*"):
            model = taxoseg.load(run)
            model.engine.network.gate = torch.nn.Identity()
            scores.append(taxoseg.evaluate(model, split=split, **self.source)["miou"])
        return f"{self.name}, {split}: `tree` without its gate scores {100 * statistics.mean(scores):.1f}."

    def run(self):
        taxoseg.keep_freed_memory()
        every = {f"{paper}, {name}": row for paper, rows in READINGS.items() for name, row in rows.items()}
        readings = self.study("readings", "plain", FLAT | every, seeds=1)
        score = {row["name"]: row["miou"] for row in readings["rows"]}
        chosen = {paper: rows[max(rows, key=lambda n: score[f"{paper}, {n}"])] for paper, rows in READINGS.items()}
        rows = {"plain": FLAT | chosen, "default": FLAT | chosen | {"tree": {"method": "tree"}}}
        val = {baseline: self.study(baseline, baseline, rows[baseline]) for baseline in BASELINES}
        for paper, (control, changes) in CONTROLS.items():
            gain, baseline = max(
                (row["miou_difference"], baseline)
                for baseline, result in val.items()
                for row in result["rows"]
                if row["name"] == paper
            )
            if gain >= LEAST_GAIN:
                rows[baseline][f"{paper}, {control}"] = chosen[paper] | changes
        results = {"readings": readings}
        for baseline in BASELINES:
            results |= {(baseline, s): self.study(baseline, baseline, rows[baseline], s) for s in ("val", "test")}
        print(self.ungated("val"), self.ungated("test"), sep="\n", flush=True)
        longer = {"flat, twice the steps": {"method": "flat", "steps": 2 * self.steps}}
        return results | {"longer": self.study("longer", "plain", FLAT | longer, seeds=1)}


def draw(results, path):
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "taxoseg", "font.family": "sans-serif", "font.size": 10}
    figure, grid = plt.subplots(len(results), 2, figsize=(8, 5), layout="constrained", sharex=True, sharey="row")
    for (name, found), panels in zip(results.items(), grid):
        for baseline, axes in zip(BASELINES, panels):
            for row, curve in zip(found[baseline, "val"]["rows"], found[baseline, "val"]["curves"]):
                if "," not in row["name"]:  # the controls would crowd it
                    axes.plot([c["step"] for c in curve], [100 * c["miou"] for c in curve], ".-", label=row["name"])
            axes.set_title(f"{name}, {baseline} baseline", fontsize=10)
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("step", fontsize=10)
    figure.supylabel("validation mIoU", fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None})
    return figure


def main(data, out, steps=1000):
    data, out = Path(data), Path(out)
    out.mkdir(parents=True, exist_ok=True)
    camvid32 = {"images": data / "camvid/images", "masks": data / "camvid32/masks"}
    sources = {"camvid32": camvid32 | {"taxonomy": data / "camvid32/taxonomy.yaml"}}
    sources["clothing"] = {"data": data / "clothing"}
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(len(sources)) as pool:
        trials = [Trial(name, source, out, int(steps)) for name, source in sources.items()]
        results = dict(zip(sources, pool.map(Trial.run, trials)))
    print(*(study_markdown(result) for found in results.values() for result in found.values()), sep="\n")
    return draw(results, out / "papers-curves.svg")


if __name__ == "__main__":
    main(*sys.argv[1:])
