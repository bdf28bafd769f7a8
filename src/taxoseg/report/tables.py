"""Results as tables of text."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from taxoseg.common.console import printable
from taxoseg.evaluation.metrics import Scores


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Align the first column left, and the others right. A row may end early."""
    rows = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in itertools.zip_longest(*rows, fillvalue="")]
    padded = ([(cell, " " * (width - cell_len(cell))) for cell, width in zip(row, widths)] for row in rows)
    return "\n".join(
        "  ".join(["".join(first), *(pad + cell for cell, pad in rest)]).rstrip() for first, *rest in padded
    )


def _indented(node: Mapping[str, Any]) -> str:
    return "  " * (node["level"] - 1) + node["name"]


def about_split(scores: Scores) -> str:
    """What was scored, and how far the mIoU can be trusted."""
    split, groups, interval = scores.get("split", "val"), scores.get("groups"), scores.get("miou_interval")
    what = "by cross-validation" if "folds" in scores else "in all" if split == "all" else f"of the {split} split"
    text = f"{scores['images']:,} images {what}"
    if groups is None:  # the scores of a version 1 run
        return f"{text}."
    if split == "train" and scores.get("trained_on"):
        return f"{text}, which the model trained on. The scores show what it remembers, not how it does on new ones."
    text += f", in {groups:,} independent group{'s' * (groups > 1)}"
    if interval:
        return f"{text}. The mIoU's 95% interval is {percent(interval[0])} to {percent(interval[1])}."
    return f"{text}: too few to say how far the mIoU may be off."


def scores_table(scores: Scores) -> str:
    total = max(sum(node["pixels"] for node in scores["tree"] if node["level"] == 1), 1)
    rows, areas = [["class", "IoU %", "pixels %"]], scores.get("area_error")  # which earlier releases didn't store
    rows[0] += ["area bias %", "area error %"] if areas else []
    for node in scores["tree"]:
        rows.append([_indented(node), percent(node["iou"]), percent(node["pixels"] / total)])
        if areas:
            area = areas.get(node["name"])
            rows[-1] += [f"{100 * area['bias']:+z.1f}", percent(area["typical"])] if area else ["-", "-"]
    rows += [[""], ["mIoU", percent(scores["miou"])]]
    rows += [[f"mIoU, level {level['level']}", percent(level["miou"])] for level in scores["levels"][:-1]]
    if "boundary_miou" in scores:
        rows.append(["boundary mIoU", percent(scores["boundary_miou"])])
    rows.append(["pixel accuracy", percent(scores["pixel_accuracy"])])
    if len(scores["levels"]) > 1:
        rows.append(["cross-group error", percent(scores["cross_group_error"])])
    for key, name in (("iiou", "iIoU"), ("category_iiou", "category iIoU")):
        if key in scores:
            rows.append([name, percent(scores[key])])
    text = f"{table(rows)}\n\n{printable(about_split(scores))}"
    return f"{text}\n\n{_backoff_table(scores['backoff'])}" if "backoff" in scores else text


def _backoff_table(promises: Sequence[Mapping[str, Any]]) -> str:
    columns = {
        "error": "wrong %",
        "leaf_share": "at a class %",
        "unknown_share": "unknown %",
        "information": "information %",
    }
    rows = [
        [f"{p['max_error']:g}{'' if p['promised'] else ' *'}", *(percent(p[key]) for key in columns)] for p in promises
    ]
    note = (
        ""
        if all(p["promised"] for p in promises)
        else "\n* with a wide margin, as there were too few independent validation images for a proven bound"
    )
    return table([["--max-error", *columns.values()], *rows]) + note


def summary_text(summary: Mapping[str, Any]) -> str:
    """What `inspect` found."""
    total = max(sum(summary["pixels"].values()), 1)
    rows = [["class", "pixels", "%", "images"]]
    for node in summary["tree"]:
        share = percent(node["pixels"] / total)
        rows.append([_indented(node), f"{node['pixels']:,}", share, f"{node['images']:,}"])
    if void := summary["pixels"].get("ignore"):
        rows.append(["(void)", f"{void:,}", percent(void / total), ""])
    splits = ", ".join(f"{name} {split['images']:,}" for name, split in summary["splits"].items())
    found = [f"Layout: {summary['layout']}", f"Labels: {summary['encoding'] or 'not read'}", f"Images: {splits}"]
    problems = [f"{problem['severity'].capitalize()}: {problem['message']}" for problem in summary["problems"]]
    return "\n".join([*found, *summary["notes"], "", table(rows), "", *(problems or ["No problems."])])


def measurements_text(result: Mapping[str, Any]) -> str:
    """What `measure` found, over all images."""
    unit, count = result["unit"], result["images"]
    rows = [["class", f"area, {unit}^2" if unit else "pixels", "share %", "objects"]]
    for node in result["tree"]:
        size = node["area"] if unit else node["pixels"]
        size = f"{size:,.0f}" if size >= 1000 else f"{size:.4g}"
        rows.append([_indented(node), size, percent(node["share"]), f"{node['objects']:,}"])
    return f"{table(rows)}\n\nMeasured {count:,} image{'s' * (count != 1)}. Wrote {' and '.join(result['files'])}."


def export_text(result: dict[str, Any]) -> str:
    least = min(result["agreement"].values())
    lines = [
        f"Wrote {result['file']} ({result['bytes'] / 1e6:.1f} MB).",
        f"In fp32 it agrees with PyTorch on {least:.3%} of the pixels or more, at {', '.join(result['agreement'])}.",
    ]
    if int8 := result.get("int8"):
        lines.append(
            f"With int8, the mIoU on {int8['images']:,} validation images goes from {percent(int8['miou_before'])} "
            f"to {percent(int8['miou'])}: a cost of {100 * int8['cost']:.1f} points."
        )
    return "\n".join(lines)
