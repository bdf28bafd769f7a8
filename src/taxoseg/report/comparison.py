"""Other models on the same images."""

from collections.abc import Collection
from typing import NamedTuple

from taxoseg.common.errors import InputError, some
from taxoseg.evaluation.evaluator import parse_each
from taxoseg.evaluation.metrics import count_pairs
from taxoseg.evaluation.selection import Selection, among
from taxoseg.evaluation.tally import Compared, Tally
from taxoseg.inference.metadata import ModelMetadata
from taxoseg.inference.model import Model
from taxoseg.report.snapshot import Answer, shrink
from taxoseg.taxonomy.tree import Taxonomy

MAX_RIVALS = 5


class Rival(NamedTuple):
    name: str
    metadata: ModelMetadata
    tally: Tally
    answers: dict[int, Answer]  # for the images that the page may show, by their places among the examples


def check_comparable(name: str, model: Model, taxonomy: Taxonomy) -> None:
    if odd := set(model.taxonomy) ^ set(taxonomy):
        raise InputError(f"{name} has other classes than the first model: {some(sorted(odd))}. Compare like with like.")


def compare(name: str, model: Model, selection: Selection, shown: Collection[int], tta: bool) -> Rival:
    """Score a model under the examples' tree, whatever its own tree and order of classes."""
    examples = selection.examples
    if selection.split != "train" and (seen := among(examples, model.metadata.provenance.trained)):
        raise InputError(
            f"{name} trained on {len(seen):,} of the {len(examples):,} images, which would flatter it. "
            "Compare the models on a split that neither has seen."
        )
    tally, table, answers = Tally(selection), model.taxonomy.into(examples[0].taxonomy), {}
    for place, (example, truth, scene) in enumerate(parse_each(model, examples, tta)):
        labels = table[scene.labels]
        tally.add(Compared.of(example, truth, labels))
        if place in shown:
            answers[place] = Answer.of(count_pairs(truth, labels), shrink(truth), shrink(labels))
    return Rival(name, model.metadata, tally, answers)
