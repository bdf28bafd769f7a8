"""Boundary IoU (Cheng et al., CVPR 2021): the IoU of the bands that run along the inside of two masks' outlines.

It is computed on runs of pixels, so its cost follows the length of the outlines and not the size of the image.
"""

import math
from typing import NamedTuple

import numpy as np

from taxoseg.common.run_lengths import RunLengths
from taxoseg.taxonomy.tree import VOID

_WIDTH = 0.02  # of the image's diagonal, as in the paper
_APART = 1 << 40  # between the places of one pixel in two classes, which is more than an image has pixels


class _Spans(NamedTuple):
    """A set of pixels for each class, as sorted and disjoint intervals of `class * _APART + pixel`."""

    starts: np.ndarray
    ends: np.ndarray

    def __and__(self, other: _Spans) -> _Spans:
        first = np.searchsorted(other.ends, self.starts, "right")
        counts = np.searchsorted(other.starts, self.ends) - first
        own = np.repeat(np.arange(len(counts)), counts)
        theirs = np.arange(len(own)) + (first - counts.cumsum() + counts)[own]
        return _Spans(
            np.maximum(self.starts[own], other.starts[theirs]), np.minimum(self.ends[own], other.ends[theirs])
        )

    def moved(self, pixels: int) -> _Spans:
        return _Spans(self.starts + pixels, self.ends + pixels)

    def areas(self, classes: int) -> np.ndarray:
        return np.bincount(self.starts // _APART, self.ends - self.starts, classes).astype(np.int64)


def boundary_overlaps(truth: RunLengths, predicted: RunLengths, classes: int) -> np.ndarray:
    """(2, classes): the intersection and the union of each class's true and predicted bands, in one image.

    Pixels whose truth is void or a group are cut out of the prediction too, so that both have an outline there.
    """
    true_nodes, given_nodes, lengths = truth.paired(predicted)
    given_nodes = np.where((true_nodes >= 0) & (true_nodes < classes), given_nodes, VOID)
    width, reach = truth.shape[1], max(round(_WIDTH * math.hypot(*truth.shape)), 1)
    true, given = _spans(truth.values, truth.lengths, classes), _spans(given_nodes, lengths, classes)
    true_core, given_core = _eroded(true, width, reach), _eroded(given, width, reach)

    # A band is a mask less its core, so its areas follow by inclusion and exclusion.
    agreed = (true_nodes == given_nodes) & (given_nodes >= 0)
    shared = np.bincount(given_nodes[agreed], lengths[agreed], classes).astype(np.int64)
    shared += (true_core & given_core).areas(classes)
    shared -= (true_core & given).areas(classes) + (given_core & true).areas(classes)
    bands = true.areas(classes) - true_core.areas(classes) + given.areas(classes) - given_core.areas(classes)
    return np.stack([shared, bands - shared])


def _spans(nodes: np.ndarray, lengths: np.ndarray, classes: int) -> _Spans:
    nodes, ends = nodes[lengths > 0], lengths[lengths > 0].cumsum()
    last = np.append(nodes[1:] != nodes[:-1], True)  # of a row of runs with one node
    nodes, ends = nodes[last], ends[last]
    kept = np.flatnonzero((nodes >= 0) & (nodes < classes))
    kept = kept[nodes[kept].argsort(kind="stable")]
    offsets = nodes[kept].astype(np.int64) * _APART
    return _Spans(np.append(0, ends)[kept] + offsets, ends[kept] + offsets)


def _eroded(spans: _Spans, width: int, reach: int) -> _Spans:
    """The pixels that are more than `reach` rows or columns from any other class, and from the image's border."""
    long = spans.ends - spans.starts > 2 * reach
    if not long.any() or width <= 2 * reach:
        return _Spans(spans.starts[:0], spans.ends[:0])
    starts, ends = spans.starts[long] + reach, spans.ends[long] - reach

    # A run may go on into the next row, so cut it at the margins of each row that it touches.
    first = starts - starts % _APART % width
    counts = (ends - 1 - first) // width + 1
    own = np.repeat(np.arange(len(counts)), counts)
    rows = first[own] + width * (np.arange(len(own)) - (counts.cumsum() - counts)[own])
    starts, ends = np.maximum(starts[own], rows + reach), np.minimum(ends[own], rows + width - reach)
    core = _Spans(starts[starts < ends], ends[starts < ends])

    tall = 1  # Each pixel of `core` tops a column of so many, and each step about doubles that.
    while step := min(tall, 2 * reach + 1 - tall):
        core, tall = core & core.moved(-step * width), tall + step
    return core.moved(reach * width)
