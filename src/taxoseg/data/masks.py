"""Mask files as runs of equal codes, before anyone knows what the codes mean."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from taxoseg.errors import InputError
from taxoseg.geotiff import Part
from taxoseg.images import Raster, read_raster, upright
from taxoseg.runs import Runs

Kind = Literal["grey", "bits", "palette", "colour"]
NO_DATA = -(2**31)
"""The code of pixels that the file itself marks as empty."""


@dataclass(frozen=True)
class Mask:
    """A code is the stored number or, in a colour mask, 0xRRGGBB."""

    kind: Kind
    codes: np.ndarray  # the distinct ones, sorted
    runs: Runs  # of places in `codes`
    colours: np.ndarray | None = None  # for each code of a palette mask, 0xRRGGBB
    lossy: bool = False
    oriented: bool = False  # it had an EXIF orientation of its own

    def counts(self) -> np.ndarray:
        return np.bincount(self.runs.values, self.runs.lengths, len(self.codes)).astype(np.int64)

    def blurred(self) -> bool:
        """Whether compression or smooth resizing has put values between the real ones."""
        if self.lossy:
            return True
        places, lengths, (height, width) = self.runs
        if len(self.codes) < 4 or len(places) < 16 or self.kind == "palette":
            return False
        values = self.codes[places].astype(np.int64)
        channels = unpack(values) if self.kind == "colour" else values[:, None]
        steps = np.diff(channels, axis=0)
        short = lengths[1:-1] <= 2
        # A sliver of a real class lies between its neighbours' values one time in three, at most.
        ramps = short & (steps[:-1] * steps[1:] >= 0).all(axis=1)
        flat = lengths[lengths > 2].sum() > height * width / 2
        if flat and ramps.mean() > 0.25 and ramps.sum() > 0.7 * short.sum() and np.ptp(values[1:-1][ramps]):
            return True
        if len(self.codes) < 8 or short.mean() < 0.4:
            return False
        # Ringing and noise: a few values fill the picture, and many more only flicker along its edges.
        solid = self.solid()
        return bool(solid.mean() <= 1 / 3 and self.counts()[solid].sum() > 0.4 * height * width)

    def solid(self) -> np.ndarray:
        """For each code, whether it fills a patch five pixels across, as those of blurred edges don't."""
        near_edge = edges(places := self.runs.pixels())
        return np.bincount(places[~near_edge & ~edges(near_edge)], minlength=len(self.codes)) > 0


def edges(pixels: np.ndarray) -> np.ndarray:
    """Where a pixel differs from one of its four neighbours."""
    found = np.zeros(pixels.shape, bool)
    down, across = pixels[1:] != pixels[:-1], pixels[:, 1:] != pixels[:, :-1]
    found[1:] |= down
    found[:-1] |= down
    found[:, 1:] |= across
    found[:, :-1] |= across
    return found


def pack(colours: np.ndarray) -> np.ndarray:
    packed = colours[..., 0].astype(np.int32) << 8
    packed |= colours[..., 1]
    packed <<= 8
    packed |= colours[..., 2]
    return packed


def unpack(codes: np.ndarray) -> np.ndarray:
    return np.stack([codes >> 16, codes >> 8 & 255, codes & 255], axis=-1)


def read_mask(path: Path, part: Part | None = None) -> Mask:
    return to_mask(read_raster(path, part=part), path)


def to_mask(raster: Raster, path: Path) -> Mask:
    array = upright(raster.array, raster.orientation)
    if array.shape[2] > 4:
        raise InputError(f"{path} has {array.shape[2]} bands, so it is no mask. Store one class index per pixel.")
    if array.shape[2] in (2, 4):  # alpha counts only where it is all that varies
        alpha, array = array[..., -1:], array[..., :-1]
        if alpha.min() != alpha.max() and (array == array[0, 0]).all():
            array = alpha
    kind: Kind = "bits" if array.dtype == bool else "grey" if raster.palette is None else "palette"
    pixels = array[..., 0]
    if array.shape[2] == 3 and not (np.array_equal(pixels, array[..., 1]) and np.array_equal(pixels, array[..., 2])):
        kind, pixels = "colour", pack(array if array.dtype == np.uint8 else (array // 257).astype(np.uint8))
    if raster.no_data is not None or pixels.dtype.kind == "f":
        empty = ~np.isfinite(pixels) | (pixels == raster.no_data) | (pixels < -1e9)
        pixels = np.where(empty, NO_DATA, pixels.astype(np.float64))
        if (pixels % 1).any():
            raise InputError(
                f"{path} holds fractions. Store whole class indices, and resize masks by nearest neighbour."
            )
    runs = Runs.of(pixels)
    codes = np.unique(values := runs.values.astype(np.int64))
    colours = None if raster.palette is None else pack(raster.palette.take(codes, axis=0, mode="clip"))
    places = runs._replace(values=np.searchsorted(codes, values))
    return Mask(kind, codes, places, colours, raster.lossy, raster.orientation != 1)
