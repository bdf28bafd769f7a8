"""An evaluation that ends in a report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from taxoseg.console import say
from taxoseg.data.example import Example
from taxoseg.errors import InputError
from taxoseg.infer.evaluation import Evaluation
from taxoseg.infer.model import Model
from taxoseg.metrics import Scores
from taxoseg.report.comparison import MAX_RIVALS, check_comparable, compare
from taxoseg.report.gallery import Gallery
from taxoseg.report.page import check_destination, write_report


def evaluate_with_report(
    model: Model, examples: Sequence[Example], tta: bool, path: Path, run: Path | None, others: Mapping[str, Model]
) -> Scores:
    check_destination(path)
    if len(others) > MAX_RIVALS:
        raise InputError(f"A report compares at most {MAX_RIVALS} other models. Use `taxoseg ablate` for more.")
    for name, other in others.items():
        check_comparable(name, other, model.taxonomy)
    gallery = Gallery(examples)
    evaluation = Evaluation(model, examples, tta, [gallery])
    shown = [snapshot.example for snapshots in gallery.chosen() for snapshot in snapshots]
    rivals = [compare(name, other, examples, shown, tta) for name, other in others.items()]
    scores = evaluation.scores()
    write_report(path, evaluation, scores, gallery, run, rivals)
    say(f"The report is in {path}.")
    return scores
