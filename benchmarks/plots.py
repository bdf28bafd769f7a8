"""Draw the manual's two plots from the tables beside them: python benchmarks/plots.py"""

import itertools
import re
from pathlib import Path

from matplotlib import pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "taxoseg", "font.family": "sans-serif", "font.size": 10}


def table(page, header):
    """The rows of the table whose first line starts with `header`, each by its columns' names."""
    lines = itertools.dropwhile(lambda line: not line.startswith(header), (DOCS / page).read_text().splitlines())
    names, _, *rows = (
        [re.sub("[`*]", "", cell).strip() for cell in line.split("|")[1:-1]]
        for line in itertools.takewhile(bool, lines)
    )
    return [dict(zip(names, row)) for row in rows]


def number(cell):
    return float(cell.split()[0].replace(",", ""))


def draw(name, label, ticks, series):
    """`series` holds the (x, mIoU) points under each name."""
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for (title, points), marker in zip(series.items(), itertools.cycle("os^Dv")):
        axes.plot(*zip(*sorted(points)), marker=marker, label=title)
    axes.set(xscale="log", xlabel=label, ylabel="CamVid test mIoU")
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(DOCS / f"{name}.svg", metadata={"Date": None})
    return figure


def grouped(rows, name, x):
    series = {}
    for row in rows:
        series.setdefault(name(row), []).append((number(row[x]), number(row["test mIoU"])))
    return series


def main():
    ours = [row for row in table("training.md", "| data | model | M") if row["data"] == "CamVid"]
    peers = table("benchmarks.md", "| CamVid | seconds")
    by_time = grouped(ours, lambda row: row["model"], "M")
    by_time["FPN-R18"] = [(number(peers[0]["seconds"]) / 60, number(peers[0]["test mIoU"]))]
    latencies = grouped(table("deployment.md", "| model | ms |"), lambda row: row["model"].split(",")[0], "ms")
    return [
        draw("accuracy-time", "minutes of training", [2, 5, 10, 20, 30], by_time),
        draw("accuracy-latency", "ms for an image", [50, 100, 200, 500, 1000], latencies),
    ]


if __name__ == "__main__":
    main()
