"""From coarse logits to full-size answers, without ever holding full-size logits for all classes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_CHUNK = 1 << 20  # logits at a time


class Axis(NamedTuple):
    """Bilinear resizing along one axis: each new point is `low` and `high` mixed by `share`."""

    low: np.ndarray
    high: np.ndarray
    share: np.ndarray

    def part(self, points: slice) -> "Axis":
        return Axis(self.low[points], self.high[points], self.share[points])


def axis(old: int, new: int) -> Axis:
    source = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    low = source.astype(np.intp)
    return Axis(low, np.minimum(low + 1, old - 1), (source - low).astype(np.float32))


def _mix(values: np.ndarray, mixture: Axis, along: int) -> np.ndarray:
    start, result = values.take(mixture.low, along), values.take(mixture.high, along)
    result -= start
    result *= mixture.share.reshape(-1, *[1] * (values.ndim - along - 1))
    result += start
    return result


def resample(maps: np.ndarray, rows: Axis, columns: Axis) -> np.ndarray:
    return _mix(_mix(maps, rows, 0), columns, 1)


def resize_maps(maps: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize (h, w, channels) bilinearly."""
    return maps if maps.shape[:2] == shape else resample(maps, *map(axis, maps.shape, shape))


def in_strips(
    maps: np.ndarray, rows: Axis, columns: Axis, reduce: Callable[[np.ndarray, slice], np.ndarray]
) -> np.ndarray:
    """Resize (h, w, channels) a few rows at a time, and `reduce` each strip to one value a pixel."""
    step = max(1, _CHUNK // (max(len(columns.low), maps.shape[1]) * maps.shape[2]))
    strips = (slice(top, top + step) for top in range(0, len(rows.low), step))
    return np.concatenate([reduce(resample(maps, rows.part(strip), columns), strip) for strip in strips])


def at_points(maps: np.ndarray, rows: Axis, columns: Axis, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(points, channels): what resizing (h, w, channels) along `rows` and `columns` gives at the pixels (y, x)."""
    flat, width = maps.reshape(-1, maps.shape[2]), maps.shape[1]
    left, right, across = (part[x] for part in columns)
    above, below = (
        _mix(flat, Axis(at + left, at + right, across), 0) for at in (rows.low[y] * width, rows.high[y] * width)
    )
    return above + (below - above) * rows.share[y, None]


def argmax_resized(logits: np.ndarray, rows: Axis, columns: Axis) -> np.ndarray:
    """The same as resizing (h, w, classes) logits bilinearly and taking the argmax.

    Between four logit vectors with the same winner, any mixture has that winner too. So only the
    pixels near a boundary are interpolated.
    """
    winners = logits.argmax(2).astype(np.int16)
    padded = np.pad(winners, ((0, 1), (0, 1)), mode="edge")
    contested = (padded[1:, :-1] != winners) | (padded[:-1, 1:] != winners) | (padded[1:, 1:] != winners)
    logits = np.ascontiguousarray(logits)
    labels = winners.take(columns.low, 1).take(rows.low, 0)
    pending = np.flatnonzero(contested.take(columns.low, 1).take(rows.low, 0))
    step = max(1, _CHUNK // 8 // logits.shape[2])
    for start in range(0, len(pending), step):
        y, x = np.divmod(pending[start : start + step], labels.shape[1])
        labels[y, x] = at_points(logits, rows, columns, y, x).argmax(1)
    return labels


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    odds /= odds.sum(-1, keepdims=True)
    return odds
