"""Scores at every level of the tree, from one integer confusion matrix."""

import functools
from typing import Any

import numpy as np

from taxoseg.common.run_lengths import RunLengths
from taxoseg.taxonomy.tree import Taxonomy

type Scores = dict[str, Any]
"""What `eval --json` prints."""


def count_pairs(truth: np.ndarray | RunLengths, predicted: np.ndarray | RunLengths) -> np.ndarray:
    """One image's confusion matrix in sparse form: (3, n) true nodes, predicted nodes and pixels."""
    rows, columns, lengths = RunLengths.of(truth).paired(RunLengths.of(predicted))
    side = int(columns.max()) + 2
    counts = np.bincount((rows.astype(np.intp) + 1) * side + columns + 1, lengths)
    codes = np.flatnonzero(counts)
    return np.array([codes // side - 1, codes % side - 1, counts[codes]], np.int32)


class Confusion:
    """Pixel counts by true node (rows) and predicted node (columns).

    The last row and column are VOID's: pixels that are ignored, and pixels that got no answer.

    Attributes:
        miscounts: for each node, the sum over the images of how many pixels too large or too small its area was.
    """

    def __init__(self, taxonomy: Taxonomy) -> None:
        self.taxonomy = taxonomy
        self.counts = np.zeros((len(taxonomy.names) + 1,) * 2, np.int64)
        self.miscounts = np.zeros(len(taxonomy.names), np.int64)
        self.images = 0

    @functools.cached_property
    def _levels(self) -> list[tuple[np.ndarray, np.ndarray, list[int]]]:
        """For each level: every node's ancestor there, whether its label is fine enough, and the level's own nodes."""
        taxonomy, levels = self.taxonomy, []
        for level in range(1, taxonomy.depth + 1):
            ancestors = taxonomy.at_level(level).astype(np.intp) % len(self.counts)  # so that VOID can be counted
            own = [node for node, path in taxonomy.paths.items() if len(path) == level]
            levels.append((ancestors, np.isin(ancestors, ancestors[: len(taxonomy)]), own))
        return levels

    def add(self, truth: np.ndarray | RunLengths, predicted: np.ndarray | RunLengths) -> np.ndarray:
        """Count one image, and give its `count_pairs`."""
        rows, columns, pixels = pairs = count_pairs(truth, predicted)
        self.counts[rows, columns] += pixels
        self.images += 1
        self._add_miscounts(*pairs[:, rows != columns])
        return pairs

    def _add_miscounts(self, truth: np.ndarray, predicted: np.ndarray, lengths: np.ndarray) -> None:
        """From one image's wrong pixels. As for its IoU, a node is judged on the pixels that are known on its level."""
        for ancestors, known, own in self._levels:
            counted = lengths * known.take(truth)
            given, true = (np.bincount(ancestors.take(nodes), counted, len(ancestors)) for nodes in (predicted, truth))
            self.miscounts[own] += np.abs(given - true)[own].astype(np.int64)

    def area_errors(self) -> dict[str, dict[str, float]]:
        """For each node that the truth holds, the errors of its area as shares of its true area."""
        errors = {}
        for level in range(1, self.taxonomy.depth + 1):
            nodes, matrix = self.at_level(level)
            for node, true, given in zip(nodes.tolist(), matrix.sum(1).tolist(), matrix.sum(0).tolist()):
                if true and len(self.taxonomy.paths[node]) == level:
                    errors[node] = {"bias": (given - true) / true, "typical": int(self.miscounts[node]) / true}
        return {self.taxonomy[node]: errors[node] for node in self.taxonomy.paths if node in errors}

    def places(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        """The nodes on a level, and a table from any node to its place among them, or past them if it is too coarse."""
        ancestors = self.taxonomy.at_level(level)
        nodes = np.unique(ancestors[: len(self.taxonomy)])
        place = np.full(len(ancestors), len(nodes))
        place[nodes] = np.arange(len(nodes))
        return nodes, place[ancestors]

    def at_level(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        """The nodes on a level, and their confusion. Pixels labelled more coarsely than that stay out.

        The matrix has one more column, for answers that are too coarse to be right.
        """
        nodes, place = self.places(level)
        rows, columns = np.nonzero(self.counts)
        matrix = np.zeros((len(nodes) + 1,) * 2, np.int64)
        np.add.at(matrix, (place[rows], place[columns]), self.counts[rows, columns])
        return nodes, matrix[:-1]

    def _level_scores(self, level: int) -> Scores:
        nodes, matrix = self.at_level(level)
        right = matrix.diagonal()
        union = matrix.sum(1) + matrix.sum(0)[:-1] - right
        iou = {self.taxonomy[n]: float(r / u) for n, r, u in zip(nodes, right, union) if u}
        return {
            "level": level,
            "miou": float(np.mean(list(iou.values()))) if iou else None,
            "pixel_accuracy": float(right.sum() / matrix.sum()) if iou else None,
            "iou": iou,
        }

    def miou_of_true_classes(self) -> float | None:
        """The mean over the classes that the truth holds, which are the same for every model that is compared."""
        nodes, matrix = self.at_level(self.taxonomy.depth)
        iou = self._level_scores(self.taxonomy.depth)["iou"]
        held = [iou[self.taxonomy[node]] for node in nodes[matrix.any(1)]]
        return float(np.mean(held)) if held else None

    def scores(self) -> Scores:
        """A node that is neither true nor predicted has no IoU, and stays out of the mean."""
        taxonomy = self.taxonomy
        levels = [self._level_scores(level) for level in range(1, taxonomy.depth + 1)]
        pixels = np.zeros(len(taxonomy.names), np.int64)
        for node, count in enumerate(self.counts.sum(1)[:-1]):
            pixels[list(taxonomy.paths[node])] += count
        tree = [
            {
                "name": taxonomy[node],
                "level": len(path),
                "iou": levels[len(path) - 1]["iou"].get(taxonomy[node]),
                "pixels": int(pixels[node]),
            }
            for node, path in taxonomy.paths.items()
        ]
        top_accuracy = levels[0]["pixel_accuracy"]
        return {
            **{key: levels[-1][key] for key in ("miou", "pixel_accuracy", "iou")},
            "levels": levels,
            "cross_group_error": None if top_accuracy is None else 1 - top_accuracy,
            "images": self.images,
            "tree": tree,
        }
