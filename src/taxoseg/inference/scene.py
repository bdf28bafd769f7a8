"""One image, parsed."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from taxoseg.data.formats.masks import MaskValues
from taxoseg.data.pixels.images import Bands, strips
from taxoseg.inference.backoff import Ladder, threshold_for
from taxoseg.inference.legend import draw_legend, largest_first, with_whole_legend
from taxoseg.inference.metadata import ModelMetadata
from taxoseg.inference.odds import is_interpolated, odds_in_strips
from taxoseg.inference.upsample import Axis, argmax_resized, at_points
from taxoseg.taxonomy.colours import node_colours
from taxoseg.taxonomy.tree import Taxonomy

_OPACITY = 0.55


def tint(
    bands: Bands, pixels: np.ndarray, nodes: np.ndarray, taxonomy: Taxonomy, opacity: float = _OPACITY
) -> Image.Image:
    """Conformed pixels as a picture, in the colours of their nodes."""
    overlay, colours = Image.new("RGB", nodes.shape[::-1]), node_colours(taxonomy)
    for part in strips(*nodes.shape):
        flat = Image.fromarray(colours.take(nodes[part.slices], axis=0))
        overlay.paste(Image.blend(bands.picture(pixels[part.slices]), flat, opacity), (0, part.top))
    return overlay


class Scene:
    """A model's answer for one image. Everything is (H, W), at the image's size, and computed when asked for."""

    def __init__(
        self,
        taxonomy: Taxonomy,
        metadata: ModelMetadata,
        logits: np.ndarray,
        axes: tuple[Axis, ...],
        temperature: float,
        pixels: np.ndarray,
        labels: np.ndarray | None = None,
    ) -> None:
        """`axes` take the grid of the logits to the pixels. A GPU may have worked out the `labels` already."""
        self._labels = labels
        self._rows, self._columns = axes
        self.taxonomy, self.logits, self.pixels = taxonomy, logits, pixels
        self._card, self.temperature = metadata, temperature
        self.shape: tuple[int, int] = (pixels.shape[0], pixels.shape[1])
        self.source: Path | None = None  # the image's file, if it came from one
        self.gaps: np.ndarray | None = None  # where that has no data, if it is a raster

    @cached_property
    def labels(self) -> np.ndarray:
        """Class indices into the taxonomy."""
        return argmax_resized(self.logits, self._rows, self._columns) if self._labels is None else self._labels

    @cached_property
    def confidence(self) -> np.ndarray:
        """The calibrated probability of each pixel's class."""
        return self._from_odds(lambda odds, _: odds[0] / odds[-1], self._likeliest(), ())

    def at_level(self, level: int, summed: bool = False) -> np.ndarray:
        """Node indices on a level of the tree, where 1 is the top. A class above it stands for itself.

        The answer is the ancestor of the likeliest class or, if `summed`, the node whose classes are
        likeliest together.
        """
        ancestors = self.taxonomy.at_level(level)
        if not summed:
            return ancestors[self.labels]
        nodes = np.unique(ancestors[: len(self.taxonomy)])
        return self._from_odds(lambda odds, _: nodes[odds[1:-1].argmax(0)], None, nodes)

    def back_off(self, max_error: float) -> np.ndarray:
        """Node indices, as fine as keeps the expected share of wrong pixels under `max_error`; -1 is unknown."""
        return self._from_odds(self._climber(max_error), self._likeliest(), self._groups())

    def back_off_with_probability(self, max_error: float) -> tuple[np.ndarray, np.ndarray]:
        """The result of `back_off`, and its `probability` as bytes, in little more time than either takes."""
        climb, shares = self._climber(max_error), np.empty(self.shape, np.uint8)

        def both(odds: np.ndarray, rows: slice) -> np.ndarray:
            nodes = climb(odds, rows)
            shares[rows] = self._share(odds, nodes, as_bytes=True)
            return nodes

        return self._from_odds(both, self._likeliest(), self._groups()), shares

    def probability(self, nodes: np.ndarray, as_bytes: bool = False) -> np.ndarray:
        """The calibrated probability of the given node at each pixel. A group's is the sum of its classes'.

        With `as_bytes`, it runs from 0 to 255.
        """
        classes = len(self.taxonomy)
        groups = self._groups() if nodes.max() >= classes else ()
        chosen = nodes.clip(0, classes - 1) if nodes.min() < classes else None
        return self._from_odds(lambda odds, rows: self._share(odds, nodes[rows], as_bytes), chosen, groups)

    def mask(self, nodes: np.ndarray | None = None) -> np.ndarray:
        """The labels, or other `nodes`, in the data's own values, as `predict` writes them."""
        return MaskValues(self.taxonomy).table[self.labels if nodes is None else nodes]

    def save(
        self,
        path: str | os.PathLike[str],
        nodes: np.ndarray | None = None,
        *,
        to: str | None = None,
        tolerance: float | None = None,
    ) -> Path:
        """Write the labels, or other `nodes`, as `predict` would. A file that taxoseg didn't write is never replaced.

        Args:
            path: its ending gives the format: .png or .tif for masks, .json for LabelMe, .xml, .txt or .geojson.
            nodes: such as those of `at_level` or `back_off`.
            to: the format, if it is not that of the ending: masks, coco, labelme, cvat, yolo or geojson.
            tolerance: how many pixels a simplified outline may be off.
        """
        from taxoseg.analysis.documents import save_document

        nodes = self.labels if nodes is None else nodes
        return save_document(Path(path).expanduser(), nodes, self.taxonomy, to, tolerance, self.source, self.gaps)

    def logits_at(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        return at_points(self.logits, self._rows, self._columns, y, x)

    def picture(self) -> Image.Image:
        return self._card.bands.picture(self.pixels)

    def overlay(self, nodes: np.ndarray | None = None, opacity: float = _OPACITY, legend: bool = True) -> Image.Image:
        """The image, tinted by its labels or by other `nodes`."""
        nodes = self.labels if nodes is None else nodes
        image = tint(self._card.bands, self.pixels, nodes, self.taxonomy, opacity)
        if legend:
            draw_legend(image, largest_first(nodes), self.taxonomy)
        return image

    def figure(self, nodes: np.ndarray | None = None) -> Image.Image:
        """The overlay as `predict` writes it. A legend that doesn't fit on the image stands below it."""
        nodes = self.labels if nodes is None else nodes
        return with_whole_legend(self.overlay(nodes, legend=False), largest_first(nodes), self.taxonomy)

    def _repr_png_(self) -> bytes | None:
        """How a notebook shows it."""
        return self.figure()._repr_png_()

    def _climber(self, max_error: float) -> Callable[[np.ndarray, slice], np.ndarray]:
        threshold, ladder = threshold_for(self._card.calibration, max_error), Ladder(self.taxonomy)
        return lambda odds, rows: ladder.climb(self.labels[rows], odds, threshold)

    def _share(self, odds: np.ndarray, nodes: np.ndarray, as_bytes: bool) -> np.ndarray:
        places = np.where(nodes < 0, -1, np.maximum(nodes.astype(np.intp) - len(self.taxonomy) + 1, 0))
        shares = np.minimum(np.take_along_axis(odds, places[None], 0)[0] / odds[-1], 1)
        return np.round(shares * 255).astype(np.uint8) if as_bytes else shares

    def _groups(self) -> range:
        return range(len(self.taxonomy), len(self.taxonomy.names))

    def _likeliest(self) -> np.ndarray | None:
        """The labels, if the odds of the likeliest class can't be had without them."""
        return self.labels if is_interpolated(self.logits, self._rows, self._columns) else None

    def _from_odds(
        self, reduce: Callable[[np.ndarray, slice], np.ndarray], chosen: np.ndarray | None, nodes: Iterable[int]
    ) -> np.ndarray:
        """`reduce` is given the odds of each pixel's `chosen` class, those of the `nodes`, and the sum of all."""
        members = self.taxonomy.members()[list(nodes)]
        found = odds_in_strips(self.logits, self._rows, self._columns, self.temperature, chosen, members)
        result = None
        for rows, odds in found:
            strip = reduce(odds, rows)
            result = np.empty(self.shape, strip.dtype) if result is None else result
            result[rows] = strip
        return np.asarray(result)
