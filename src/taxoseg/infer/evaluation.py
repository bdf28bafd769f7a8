"""Score a model on examples."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from taxoseg.config import Source
from taxoseg.console import say, track
from taxoseg.data.dataset import open_dataset
from taxoseg.data.example import Example
from taxoseg.data.layouts import list_samples
from taxoseg.data.splits import to_score
from taxoseg.infer.model import Model
from taxoseg.infer.scene import Scene
from taxoseg.infer.tally import Tally
from taxoseg.metrics import Confusion, Scores
from taxoseg.parallel import ahead
from taxoseg.taxonomy import Taxonomy


def examples_to_score(model: Model, source: Source, split: str | None) -> list[Example]:
    """One split in the model's terms. A model with no groups borrows the data's, if their classes are the same."""
    listing = list_samples(source)
    splits = to_score(listing.splits, split, model.card.held_out)
    dataset = open_dataset(source, listing, splits, fallback=model.taxonomy).accept()
    taxonomy = model.taxonomy
    if taxonomy.depth == 1 and set(taxonomy) == set(dataset.taxonomy):
        taxonomy = Taxonomy(dataset.taxonomy.parents, taxonomy.labels, taxonomy.classes)
    ((name, examples),) = dataset.in_terms_of(taxonomy).splits.items()
    say(f"Scoring {len(examples):,} images of the {name} split.")
    return examples


def parse_examples(
    model: Model, examples: Sequence[Example], tta: bool = False, deadline: float | None = None
) -> Iterator[tuple[Example, np.ndarray, Scene]]:
    """Each example with its true labels and the model's answer. The first is given whatever the deadline."""
    loaded = ahead(lambda example: (example, example.pixels(model.card.bands), example.labels()), examples, 2)
    for example, pixels, truth in track(loaded, "Scoring", len(examples)):
        yield example, truth, model.parse(pixels, tta)
        if deadline and time.monotonic() > deadline:
            break


def score_model(
    model: Model,
    examples: Sequence[Example],
    tta: bool = False,
    summed: bool = False,
    deadline: float | None = None,
) -> Scores:
    """With `summed`, also score the top level by its groups' summed probabilities."""
    tally, by_sums = Tally(examples), Confusion(examples[0].taxonomy)
    for example, truth, scene in parse_examples(model, examples, tta, deadline):
        tally.add(example, truth, scene.labels)
        if summed:
            by_sums.add(truth, scene.at_level(1, summed=True))
    scores = tally.scores()
    if summed:
        top = by_sums.scores()
        scores["summed"] = {"miou": top["levels"][0]["miou"], "cross_group_error": top["cross_group_error"]}
    return scores
