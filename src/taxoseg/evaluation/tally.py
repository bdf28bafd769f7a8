"""Add up predictions against the truth, whoever made them."""

from typing import Any, NamedTuple, Self

import numpy as np

from taxoseg.common.run_lengths import RunLengths
from taxoseg.data.example import Example
from taxoseg.evaluation.bootstrap import miou_interval
from taxoseg.evaluation.boundary import boundary_overlaps
from taxoseg.evaluation.cityscapes import InstanceScores, instance_file
from taxoseg.evaluation.metrics import Confusion, Scores
from taxoseg.evaluation.selection import Selection
from taxoseg.inference.files.submission import label_ids


class Compared(NamedTuple):
    """One image's masks, with all the counting done that any thread can do."""

    example: Example
    truth: RunLengths
    predicted: RunLengths
    boundaries: np.ndarray
    values: RunLengths | None  # the prediction in the data set's own mask values, if it came that way

    @classmethod
    def of(
        cls,
        example: Example,
        truth: np.ndarray | RunLengths,
        predicted: np.ndarray | RunLengths,
        values: RunLengths | None = None,
    ) -> Self:
        truth, predicted = RunLengths.of(truth), RunLengths.of(predicted)
        return cls(example, truth, predicted, boundary_overlaps(truth, predicted, len(example.taxonomy)), values)


class Tally:
    """The confusion matrix, the boundaries' overlaps and, for Cityscapes, the instance scores too."""

    def __init__(self, selection: Selection) -> None:
        self._selection, examples = selection, selection.examples
        self.confusion = Confusion(examples[0].taxonomy)
        self._pairs: list[tuple[int, np.ndarray]] = []  # for each image: its group, and its own confusion
        self._boundaries = np.zeros((2, len(self.confusion.taxonomy)), np.int64)
        with_instances = all(instance_file(example.sample) for example in examples)
        self._ids = label_ids(examples[0].taxonomy) if with_instances else None
        self._instances = InstanceScores()

    def add(self, compared: Compared) -> None:
        example, truth, predicted, boundaries, values = compared
        self._boundaries += boundaries
        pairs = self.confusion.add(truth, predicted)
        self._pairs.append((self._selection.groups[example], pairs))
        if self._ids is not None and (path := instance_file(example.sample)):
            self._instances.add(path, values or predicted.through(self._ids))

    def overlaps(self, level: int) -> np.ndarray:
        """(groups, 3, nodes): the intersection, the union and the true area of a level's nodes in each group."""
        nodes, place = self.confusion.places(level)
        groups = {group: i for i, group in enumerate(sorted({group for group, _ in self._pairs}))}
        sums = np.zeros((len(groups), 3, len(nodes) + 1))
        for group, pairs in self._pairs:
            truth, predicted = place[pairs[:2]]
            pixels = pairs[2] * (truth < len(nodes))
            hits, true, given = (
                np.bincount(at, weights, len(nodes) + 1)
                for at, weights in ((truth, pixels * (truth == predicted)), (truth, pixels), (predicted, pixels))
            )
            sums[groups[group]] += hits, true + given - hits, true
        return sums[..., :-1]

    def state(self) -> tuple[Any, ...]:
        return self.confusion.images, self._sums(), self._pairs

    def _sums(self) -> list[np.ndarray]:
        confusion, instances = self.confusion, self._instances
        return [confusion.counts, confusion.miscounts, self._boundaries, instances.pixels, instances.weighted]

    def merge(self, images: int, sums: list[np.ndarray], pairs: Any) -> None:
        """Add another tally's `state`."""
        self.confusion.images += images
        for total, added in zip(self._sums(), sums):
            total += added
        self._pairs += map(tuple, pairs)

    def scores(self) -> Scores:
        scores, overlaps = self.confusion.scores(), self.overlaps(self.confusion.taxonomy.depth)
        names = self.confusion.taxonomy.classes
        boundary = {name: both / either for name, both, either in zip(names, *self._boundaries.tolist()) if either}
        return {
            "split": self._selection.split,
            "miou": scores["miou"],
            "miou_interval": miou_interval(overlaps[:, :2]),
            "groups": len(overlaps),
            "trained_on": self._selection.trained_on,
            **scores,
            "boundary_miou": float(np.mean(list(boundary.values()))) if boundary else None,
            "boundary_iou": boundary,
            "area_error": self.confusion.area_errors(),
            **(self._instances.scores() if self._ids is not None else {}),
        }
