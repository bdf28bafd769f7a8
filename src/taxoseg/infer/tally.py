"""Add up predictions against the truth, whoever made them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from taxoseg.data.example import Example
from taxoseg.infer.cityscapes import InstanceScores, instance_file, label_ids
from taxoseg.metrics import Confusion, Scores
from taxoseg.runs import Runs


class Tally:
    """The confusion matrix and, for Cityscapes, the instance scores too."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.confusion = Confusion(examples[0].taxonomy)
        with_instances = all(instance_file(example.sample) for example in examples)
        self._ids = label_ids(examples[0].taxonomy) if with_instances else None
        self._instances = InstanceScores()

    def add(
        self, example: Example, truth: np.ndarray | Runs, predicted: np.ndarray | Runs, values: Runs | None = None
    ) -> None:
        """`values` is the prediction in the data set's own mask values, if it came that way."""
        self.confusion.add(truth, predicted := Runs.of(predicted))
        if self._ids is not None and (path := instance_file(example.sample)):
            self._instances.add(path, values or predicted.through(self._ids))

    def state(self) -> tuple[Any, ...]:
        return self.confusion.images, self.confusion.counts, self._instances.pixels, self._instances.weighted

    def merge(self, images: int, counts: np.ndarray, pixels: np.ndarray, weighted: np.ndarray) -> None:
        """Add another tally's `state`."""
        self.confusion.images += images
        self.confusion.counts += counts
        self._instances.pixels += pixels
        self._instances.weighted += weighted

    def scores(self) -> Scores:
        return self.confusion.scores() | (self._instances.scores() if self._ids is not None else {})
