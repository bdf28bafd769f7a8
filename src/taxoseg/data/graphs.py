"""DependencyNet's graphs: which classes touch, counted over the training masks."""

import numpy as np

from taxoseg.taxonomy import VOID


class Contacts:
    """Counts from one streamed pass. Index `classes` is the background, which is the void pixels.

    Two pixels touch if they share a side. Pixels labelled only with a group count for nothing.
    """

    def __init__(self, classes: int) -> None:
        self.holding = np.zeros(classes + 1, np.int64)  # images that hold i
        self.touching = np.zeros((classes + 1,) * 2, np.int64)  # images where i touches j
        self.boundary = np.zeros((classes + 1,) * 2, np.int64)  # pixel sides between i and j

    def add(self, labels: np.ndarray) -> None:
        n = len(self.holding)
        sides = [(labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])]
        pairs = np.concatenate([np.stack([a[differ := a != b], b[differ]]) for a, b in sides], axis=1)
        held = np.unique(np.append(pairs, labels[0, 0]))
        self.holding[held[held < n - 1]] += 1
        pairs = pairs[:, (pairs < n - 1).all(axis=0)].astype(np.int64)
        pairs[pairs == VOID] = n - 1
        codes, counts = np.unique(np.append(pairs[0] * n + pairs[1], pairs[1] * n + pairs[0]), return_counts=True)
        self.boundary.flat[codes] += counts
        self.touching.flat[codes] += 1

    def graph(self, kind: str) -> np.ndarray:
        """`e[i, j]`: how much class i depends on class j."""
        conn = self.touching / self.holding.clip(min=1)[:, None]
        edge = self.boundary / self.boundary.sum(axis=1, keepdims=True).clip(min=1)
        graph = {
            "conn": conn,
            "edge": edge,
            "arithmetic": (conn + edge) / 2,
            "geometric": np.sqrt(conn * edge),
            "quadratic": np.sqrt((conn**2 + edge**2) / 2),
        }[kind]
        np.fill_diagonal(graph, 1)
        return graph


def shuffle_graph(graph: np.ndarray, seed: int) -> np.ndarray:
    """The same graph between the wrong classes: the control for any claim about it."""
    order = np.random.default_rng(seed).permutation(len(graph))
    return graph[np.ix_(order, order)]
