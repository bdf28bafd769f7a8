"""Score a model on examples."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from taxoseg.common.console import track
from taxoseg.common.errors import InputError, some
from taxoseg.common.process_group import ONE_PROCESS, ProcessGroup
from taxoseg.common.threads import ahead
from taxoseg.data.bands import measure_bands
from taxoseg.data.dataset import open_dataset
from taxoseg.data.example import Example
from taxoseg.data.layouts import list_samples
from taxoseg.data.pixels.images import read_raster
from taxoseg.data.source import Source
from taxoseg.evaluation.calibration import Points
from taxoseg.evaluation.metrics import Confusion, Scores
from taxoseg.evaluation.selection import Selection, select
from taxoseg.evaluation.tally import Compared, Tally
from taxoseg.inference.batching import Ready, parse_all
from taxoseg.inference.metadata import Provenance
from taxoseg.inference.model import Model
from taxoseg.inference.scene import Scene
from taxoseg.taxonomy.tree import Taxonomy

type Observer = Callable[[Example, np.ndarray, Scene], object]
"""Is shown each example, with its true labels and the model's answer."""


def images_to_score(model: Model, source: Source, split: str | None, groups: str | None = None) -> Selection:
    """One split in the model's terms. A model with no groups borrows the data's, if their classes are the same."""
    listing = list_samples(source)

    @functools.cache
    def read(name: str) -> list[Example]:
        dataset = open_dataset(source, listing, {name: listing.splits[name]}, fallback=model.taxonomy).accept()
        taxonomy, first = model.taxonomy, dataset.splits[name][0].sample
        model.conform(read_raster(first.image, part=first.part).shown(), first)  # which warns of other units
        if taxonomy.depth == 1 and set(taxonomy) == set(dataset.taxonomy):
            taxonomy = Taxonomy(dataset.taxonomy.parents, taxonomy.labels, taxonomy.classes, taxonomy.colours)
        return dataset.in_terms_of(taxonomy).splits[name]

    return select(listing.splits, split, read, model.metadata.provenance, groups)


def score_function(
    function: Callable[[np.ndarray], Any], source: Source, split: str | None, groups: str | None
) -> Scores:
    """Score any function from an (H, W, bands) array to (H, W) indices of the data's classes."""
    listing = list_samples(source)
    dataset = open_dataset(source, listing, listing.splits).accept()  # All splits, since one may lack a class.
    selection = select(listing.splits, split, dataset.splits.__getitem__, Provenance(), groups)
    examples, tally, classes = selection.examples, Tally(selection), len(dataset.taxonomy)
    bands = measure_bands(examples)
    loaded = ahead(lambda example: (example, np.array(example.pixels(bands)), example.labels()), examples, 2)
    for example, pixels, truth in track(loaded, "Scoring", len(examples)):
        answer = np.asarray(function(pixels))
        if answer.shape != truth.shape or answer.dtype.kind not in "biu":
            raise InputError(
                f"For {example.sample.image} the function must give {truth.shape} integers, but it gives "
                f"{answer.shape} {answer.dtype}. Take the argmax over the classes, at the image's size."
            )
        if (outside := answer[(answer < 0) | (answer >= classes)]).size:
            raise InputError(
                f"For {example.sample.image} the function gives the class {outside[0]}. The data's classes run from 0 "
                f"to {classes - 1}, in this order: {some(dataset.taxonomy.classes)}."
            )
        tally.add(Compared.of(example, truth, answer.astype(np.int16)))
    return tally.scores()


def parse_each(model: Model, examples: Sequence[Example], tta: bool) -> Iterator[tuple[Example, np.ndarray, Scene]]:
    def read(example: Example) -> tuple[tuple[Example, np.ndarray], Ready]:
        return (example, example.labels()), model.ready_example(example, tta)

    for (example, truth), scene in parse_all(track(ahead(read, examples, model.threads), "Scoring", len(examples))):
        yield example, truth, scene


def _compared(parsed: tuple[Example, np.ndarray, Scene]) -> tuple[Example, np.ndarray, Scene, Compared]:
    """All the work of counting that grows with the number of pixels."""
    example, truth, scene = parsed
    return example, truth, scene, Compared.of(example, truth, scene.labels)


class Evaluation:
    """The scores of a selection. In a cross-validation, each part of it is answered by another model.

    Each process parses, and shows to its observers, only its share. All end with the whole scores.
    """

    model: Model

    def __init__(
        self,
        selection: Selection,
        tta: bool = False,
        observers: Sequence[Observer] = (),
        processes: ProcessGroup = ONE_PROCESS,
    ) -> None:
        self.selection, self.tta, self._observers, self._processes = selection, tta, observers, processes
        self.tally = Tally(selection)
        self._points: Points | None = None

    @property
    def points(self) -> Points:
        assert self._points, "no model has been run"
        return self._points

    def run(self, model: Model, examples: Sequence[Example], deadline: float | None = None) -> Scores:
        """Score some of the selection, and give their count and mIoU. The first is scored whatever the deadline."""
        self.model, whole = model, self.tally.confusion
        before = whole.images, whole.counts.copy()
        self._points = self._points or Points(model.taxonomy, len(self.selection.examples))
        parsed = parse_each(model, self._processes.share(examples), self.tta)
        counted = ahead(_compared, parsed, model.threads) if model.on_gpu else map(_compared, parsed)
        for example, truth, scene, compared in counted:
            self.tally.add(compared)
            self.points.add(example, self.selection.groups[example], truth, scene)
            for observe in self._observers:
                observe(example, truth, scene)
            if deadline and time.monotonic() > deadline:
                break
        own = Confusion(whole.taxonomy)
        for images, counts in self._processes.gather((whole.images - before[0], whole.counts - before[1])):
            own.images, own.counts = own.images + images, own.counts + counts
        return {"images": own.images, "miou": own.scores()["miou"]}

    def join(self) -> None:
        """Take in what the other processes have scored. It is called once, after the last `run`."""
        for tally, points in self._processes.others(lambda: (self.tally.state(), self.points.state())):
            self.tally.merge(*tally)
            self.points.merge(*points)

    def of(self, model: Model) -> Self:
        """Score the whole selection with one model."""
        self.run(model, self.selection.examples)
        self.join()
        return self

    def scores(self) -> Scores:
        return self.tally.scores() | self.points.report(
            self.model.metadata.calibration, self.model.temperature(self.tta)
        )
