"""Probabilities at an image's full size, from coarse logits.

A softmax at every pixel costs as much as the network once there are many classes. But a probability is exp(logit - S),
where S is the logarithm of the sum of all the exponentials, and between four grid points S is usually smooth. So with
many classes, S is computed half-way between the grid points, and is interpolated by parabolas from there. Only cells
in which a likely class changes fast get a softmax at every pixel.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from taxoseg.inference.upsample import CHUNK, Axis, mix

_MANY = 32  # classes
_ROOMY = 16  # pixels for each cell, with fewer of which interpolating saves nothing
_TOLERANCE = 0.01  # for the estimate of how far a probability may be off


def is_interpolated(logits: np.ndarray, rows: Axis, columns: Axis) -> bool:
    height, width, classes = logits.shape
    return classes > _MANY and len(rows.low) * len(columns.low) > _ROOMY * height * width


def odds_in_strips(
    logits: np.ndarray, rows: Axis, columns: Axis, temperature: float, chosen: np.ndarray | None, groups: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Resize (h, w, classes) logits a few rows at a time, and give numbers in proportion to the probabilities.

    They come as (groups + 2, rows, W), since numpy is slow along a short last axis: that of each pixel's `chosen`
    class, then the sums that the rows of `groups` mark, and then the sum of all. With no class chosen, the first is
    the likeliest class's, unless the odds are interpolated.
    """
    height, width = len(rows.low), len(columns.low)
    smooth = is_interpolated(logits, rows, columns)

    @functools.lru_cache(2)
    def line(row: int) -> np.ndarray:
        return np.ascontiguousarray(logits[row].T) / np.float32(temperature)

    @functools.lru_cache(2)
    def resized(row: int) -> np.ndarray:
        return mix(line(row), columns, 1)

    sums = np.vstack([groups, np.ones(logits.shape[2])]).astype(np.float32)
    regular = range(0, height, max(1, CHUNK // (width * (len(sums) if smooth else logits.shape[2]))))
    for top, bottom in itertools.pairwise(sorted({*regular, *np.flatnonzero(np.diff(rows.low)) + 1, height})):
        low, high, down = rows.low[top], rows.high[top], rows.share[top:bottom]
        own = None if chosen is None else chosen[top:bottom]
        if not smooth:
            yield slice(top, bottom), _exact(resized(low), resized(high), down, own, groups)
            continue
        table = _interpolated(line(low), line(high), down, columns, own, sums)
        rough = np.flatnonzero(_is_rough(line(low), line(high))[columns.low])
        step = max(1, CHUNK // (len(down) * logits.shape[2]))
        for x in (rough[start : start + step] for start in range(0, len(rough), step)):
            above, below = (mix(line(row), columns.part(x), 1) for row in (low, high))
            table[:, :, x] = _exact(above, below, down, None if own is None else own[:, x], groups)
        yield slice(top, bottom), table


def _exact(
    above: np.ndarray, below: np.ndarray, down: np.ndarray, chosen: np.ndarray | None, groups: np.ndarray
) -> np.ndarray:
    """The table for the pixels that lie a share `down` of the way between two lines of (classes, W) logits."""
    odds = (below - above)[:, None] * down[:, None]
    odds += above[:, None]
    odds -= odds.max(0)
    np.exp(odds, out=odds)
    table = np.empty((len(groups) + 2, *odds.shape[1:]), np.float32)
    table[0] = 1 if chosen is None else np.take_along_axis(odds, chosen[None], 0)[0]
    for total, members in zip(table[1:], (*groups, slice(None))):
        odds[members].sum(0, out=total)
    return table


def _interpolated(
    above: np.ndarray, below: np.ndarray, down: np.ndarray, across: Axis, chosen: np.ndarray | None, sums: np.ndarray
) -> np.ndarray:
    """The same table from two lines of the grid. It is right in the cells that are not rough."""
    lines = np.stack([above, (above + below) / 2, below], axis=1)
    fine = np.concatenate([lines, lines], axis=2)  # the grid's columns, and then the points half-way to the next
    width = above.shape[1]
    fine[..., width:-1] = (lines[..., :-1] + lines[..., 1:]) / 2
    fine -= (peak := fine.max(0))
    log_sums = np.log(np.tensordot(sums, np.exp(fine, out=fine), 1) + 1e-30)
    log_p = np.vstack([-log_sums[-1:] - peak, log_sums[:-1] - log_sums[-1]])  # The first still lacks its class's logit.
    taps = zip(_parabola(across.share), (across.low, across.low + width, across.high))
    table = np.empty((len(sums) + 1, len(down), len(across.low)), np.float32)
    np.matmul(_parabola(down).T, sum(weight * log_p.take(at, 2) for weight, at in taps), out=table[:-1])
    if chosen is not None:
        at, right = chosen.astype(np.intp) * width + across.low, np.minimum(np.arange(1, width + 1), width - 1)
        first, last = (line.take(at) + (line[:, right] - line).take(at) * across.share for line in (above, below))
        table[0] += first + (last - first) * down[:, None]
    with np.errstate(over="ignore"):  # in rough cells
        np.exp(table[:-1], out=table[:-1])
    table[-1] = 1
    return table


def _parabola(t: np.ndarray) -> np.ndarray:
    """(3, points): the weights of a function's values at 0, 1/2 and 1 that give the parabola through them at t."""
    return np.stack([(2 * t - 1) * (t - 1), 4 * t * (1 - t), t * (2 * t - 1)])


def _is_rough(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """For each cell between two lines of (classes, w) logits, whether a parabola may miss.

    The miss grows with each class's probability, and with the cube of how much its logarithm changes in the cell.
    """
    log_p = np.stack([above - above.max(0), below - below.max(0)])
    log_p -= np.log(np.exp(log_p).sum(1, keepdims=True))
    most, least = np.maximum(*log_p), np.minimum(*log_p)
    most[:, :-1], least[:, :-1] = np.maximum(most[:, :-1], most[:, 1:]), np.minimum(least[:, :-1], least[:, 1:])
    change = np.minimum(most - least, 5)
    return (np.exp(most) * change * change * change).sum(0) / 125 > _TOLERANCE
