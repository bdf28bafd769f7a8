"""From coarse logits to full-size answers, without ever holding full-size logits for all classes."""

import functools
import math
from typing import NamedTuple

import numpy as np

CHUNK = 1 << 20  # logits at a time


class Axis(NamedTuple):
    """Bilinear resizing along one axis: each new point is `low` and `high` mixed by `share`."""

    low: np.ndarray
    high: np.ndarray
    share: np.ndarray

    def part(self, points: slice | np.ndarray) -> Axis:
        return Axis(self.low[points], self.high[points], self.share[points])


def axis(old: int, new: int) -> Axis:
    source = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    low = source.astype(np.intp)
    return Axis(low, np.minimum(low + 1, old - 1), (source - low).astype(np.float32))


def mix(values: np.ndarray, mixture: Axis, along: int) -> np.ndarray:
    start, result = values.take(mixture.low, along), values.take(mixture.high, along)
    result -= start
    result *= mixture.share.reshape(-1, *[1] * (values.ndim - along - 1))
    result += start
    return result


def resample(maps: np.ndarray, rows: Axis, columns: Axis) -> np.ndarray:
    return mix(mix(maps, rows, 0), columns, 1)


def resize_maps(maps: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize (h, w, channels) bilinearly."""
    return maps if maps.shape[:2] == shape else resample(maps, *map(axis, maps.shape, shape))


def at_points(maps: np.ndarray, rows: Axis, columns: Axis, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(points, channels): what resizing (h, w, channels) along `rows` and `columns` gives at the pixels (y, x)."""
    flat, width = maps.reshape(-1, maps.shape[2]), maps.shape[1]
    left, right, across = (part[x] for part in columns)
    above, below = (
        mix(flat, Axis(at + left, at + right, across), 0) for at in (rows.low[y] * width, rows.high[y] * width)
    )
    return above + (below - above) * rows.share[y, None]


def argmax_resized(logits: np.ndarray, rows: Axis, columns: Axis) -> np.ndarray:
    """The same as resizing (h, w, classes) logits bilinearly and taking the argmax.

    Between four logit vectors with the same winner, any mixture has that winner too. So only the cells on a boundary
    are interpolated, and there only the classes that could win.
    """
    winners = logits.argmax(2).astype(np.int16)
    padded = np.pad(winners, ((0, 1), (0, 1)), mode="edge")
    contested = (padded[1:, :-1] != winners) | (padded[:-1, 1:] != winners) | (padded[1:, 1:] != winners)
    labels = winners.take(columns.low, 1).take(rows.low, 0)
    down, across = _blocks(rows), _blocks(columns)
    pending = np.nonzero(contested.take(columns.low[across[0]], 1).take(rows.low[down[0]], 0))
    step = max(1, CHUNK // 4 // max(len(down) * len(across), logits.shape[2]))
    for start in range(0, len(pending[0]), step):
        y, x = down[:, pending[0][start : start + step]], across[:, pending[1][start : start + step]]
        corners = [logits[i[y[0]], j[x[0]]] for i in (rows.low, rows.high) for j in (columns.low, columns.high)]
        order, found = _winners_in_blocks(corners, rows.share[y], columns.share[x])
        labels.reshape(-1)[y[:, None, order] * labels.shape[1] + x[:, order]] = found
    return labels


def _blocks(line: Axis) -> np.ndarray:
    """(side, blocks): the points of an axis, in short blocks that each lie in one cell. A block may repeat its last."""
    points = np.arange(len(line.low))
    side = min(math.ceil(len(points) / (line.low[-1] - line.low[0] + 1)), 32)
    starts = points[(points - np.searchsorted(line.low, line.low)) % side == 0]
    return np.minimum(starts + np.arange(side)[:, None], np.append(starts[1:], len(points)) - 1)


def _winners_in_blocks(
    corners: list[np.ndarray], down: np.ndarray, across: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From four (blocks, classes) logits and (side, blocks) shares: an order of the blocks, and their labels in it."""
    # A class can't win if it lies below one other class at all four corners.
    everyone = np.arange(len(corners[0]))
    rivals = [corner.argmax(1) for corner in corners]
    kept = functools.reduce(np.logical_or, (corner >= corner[everyone, rivals[0], None] for corner in corners))
    kept[everyone, rivals[0]] = True  # even if it is NaN
    block, candidate = np.divmod(np.flatnonzero(kept), kept.shape[1])
    values = np.stack([corner[block, candidate] for corner in corners])
    for rival in rivals[1:]:
        kept = ~(values < np.stack([corner[everyone, rival] for corner in corners])[:, block]).all(0)
        block, candidate, values = block[kept], candidate[kept], values[:, kept]

    # With the most contested blocks first, those that have an nth candidate are a slice.
    counts = np.bincount(block)
    order = np.argsort(-counts, kind="stable")
    first, counts, down, across = (counts.cumsum() - counts)[order], counts[order], down[:, order], across[:, order]
    best = np.full((len(down), len(across), len(order)), -np.inf, np.float32)
    labels = np.zeros(best.shape, np.int16)
    for nth in range(counts[0]):
        some = slice(np.count_nonzero(counts > nth))
        a, b, c, d = values[:, first[some] + nth]
        above, below = a + (b - a) * across[:, some], c + (d - c) * across[:, some]
        mixed = (below - above) * down[:, None, some]
        mixed += above
        # Candidates come in rising order, so the larger index is the later one.
        won = (mixed > best[..., some]) * candidate[first[some] + nth].astype(np.int16)
        np.maximum(labels[..., some], won, out=labels[..., some])
        np.maximum(best[..., some], mixed, out=best[..., some])
    return order, labels


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    odds /= odds.sum(-1, keepdims=True)
    return odds
