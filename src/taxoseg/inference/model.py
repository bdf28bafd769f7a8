"""The predictor that training, `eval` and `predict` share."""

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from taxoseg.common.console import warn
from taxoseg.common.errors import InputError
from taxoseg.common.threads import cores
from taxoseg.data.example import Example
from taxoseg.data.pixels.geotiff import Part, Shape
from taxoseg.data.pixels.images import check_size, from_pil, read_raster
from taxoseg.inference.batching import Answer, BatchEngine, Pairable, PairEngine, Ready, Staged
from taxoseg.inference.metadata import ModelMetadata, Preprocessing
from taxoseg.inference.scene import Scene
from taxoseg.inference.tiling import Reader, Tiling
from taxoseg.inference.upsample import Axis, axis, resample, softmax

type Picture = str | os.PathLike[str] | Image.Image | np.ndarray

_MOST_WAITING = 1 << 24  # pixels of a photo, several of which may wait in memory


class Engine(Protocol):
    metadata: ModelMetadata
    graph: np.ndarray | None  # DependencyNet's, with the background last

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """(H, W, bands) as `metadata.bands` conforms them, to (h, w, classes) floats on a coarser grid."""


class Model:
    """A trained scene parser. Call it on a path, a PIL image or an (H, W) or (H, W, bands) array."""

    def __init__(self, engine: Engine, path: Path | None = None) -> None:
        self.engine, self.metadata, self.path = engine, engine.metadata, path
        self.taxonomy = self.metadata.taxonomy.open()
        self.on_gpu: bool = getattr(engine, "on_gpu", False)

    @property
    def threads(self) -> int:
        """How many should read images, and how many should write. A network on the CPU needs most of the cores."""
        return min(max(cores() if self.on_gpu else cores() // 4, 2), 32)

    def __call__(self, image: Picture, tta: bool = False, tile: bool = False) -> Scene:
        """Parse one image.

        Args:
            image: a path, a PIL image or an array.
            tta: average the probabilities over several scales, each plain and mirrored.
            tile: keep the scale of the training images, as is always done for a GeoTIFF.
        """
        if isinstance(image, str | os.PathLike):
            raster = read_raster(Path(image))
            scene = self.parse(self.conform(raster.shown(), image), tta, tile or raster.mapped)
            scene.source, scene.gaps = Path(image).absolute(), raster.gaps() if raster.mapped else None
            return scene
        array = from_pil(image).shown() if isinstance(image, Image.Image) else np.asarray(image)
        if array.ndim not in (2, 3) or array.dtype.kind not in "buif" or not array.size:
            raise InputError(
                f"Expected a path, a PIL image or an (H, W, bands) array, not {array.dtype} {array.shape}."
            )
        array = np.atleast_3d(array)
        check_size("The image", np.size(array, 0), np.size(array, 1))
        return self.parse(self.conform(array, f"An (H, W, bands) image of shape {array.shape}"), tta, tile)

    def conform(self, array: np.ndarray, name: object) -> np.ndarray:
        """New input in the form that the network takes, with a warning if it is unlike the training images."""
        pixels = self.metadata.bands.conform(array, name)
        if strangeness := self.metadata.bands.strangeness(array):
            warn(f"{name} {strangeness}")
        return pixels

    def module(self) -> Any:
        """A copy of the network as a plain `torch.nn.Module`, on the CPU and in evaluation mode.

        It maps (B, 3, H, W) floats from 0 to 1 to (B, classes, H, W) logits. It does not scale the images to the size
        that the network was trained at, which `input_shape` gives, and it does not cut them into windows.
        """
        if not hasattr(self.engine, "module"):
            raise InputError("An export holds no PyTorch module. Load the run that it was made from.")
        return self.engine.module()

    def input_shape(self, height: int, width: int) -> tuple[int, int]:
        """The size to which a photo of this size is scaled before the network sees it."""
        return self.metadata.preprocessing.shape(height, width)

    def parse(self, pixels: np.ndarray, tta: bool = False, tile: bool = False) -> Scene:
        """`pixels` have been conformed."""
        everything = Part.all_of(pixels.shape)
        return self.parser(lambda part: pixels[part.slices], everything.whole, tta, tile)(everything)

    def parse_example(self, example: Example, pixels: np.ndarray | None = None, tta: bool = False) -> Scene:
        """As `predict` would parse its file. `pixels` are the example's, if they have been read."""
        if part := example.sample.part:
            return self.parser(lambda part: example.pixels(self.metadata.bands, part), part.whole, tta, True)(part)
        return self.parse(example.pixels(self.metadata.bands) if pixels is None else pixels, tta, example.image.mapped)

    def ready(self, pixels: np.ndarray, tta: bool = False, tile: bool = False) -> Ready:
        """`parse`, put off for `parse_all`. Any thread may call it."""
        alone, engine, shape = functools.partial(self.parse, pixels, tta, tile), self.engine, pixels.shape[:2]
        small = math.prod(shape) <= _MOST_WAITING
        if small and isinstance(engine, PairEngine) and engine.can_pair(self._scaling(shape, tile).shape(*shape)):
            return Pairable(engine, alone)
        if tta or not self.on_gpu or not isinstance(engine, BatchEngine):
            return alone
        scaled = Tiling(engine.logits, lambda part: pixels[part.slices], shape, self._scaling(shape, tile)).whole()
        if scaled is None:
            return alone

        def scene(answer: Answer) -> Scene:
            axes = tuple(map(axis, answer.logits.shape, shape))
            return Scene(self.taxonomy, self.metadata, answer.logits, axes, self.temperature(), pixels, answer.labels)

        return Staged(engine, engine.stage(scaled), shape, scene)

    def ready_example(self, example: Example, tta: bool = False) -> Ready:
        if example.sample.part:
            return functools.partial(self.parse_example, example, tta=tta)
        return self.ready(example.pixels(self.metadata.bands), tta, example.image.mapped)

    def _scaling(self, shape: Shape, tile: bool) -> Preprocessing:
        return self.metadata.preprocessing.at_training_scale(*shape) if tile else self.metadata.preprocessing

    def parser(
        self, read: Reader, shape: Shape, tta: bool, tile: bool, kept_bytes: float = 0
    ) -> Callable[[Part], Scene]:
        """A function that parses any part of one image, in memory that depends on the part alone."""
        preprocessing = self._scaling(shape, tile)
        zooms = sorted(preprocessing.tta_zooms, reverse=True) if tta else [1]  # the finest grid first
        runs = [self.engine.logits, self._mirrored][: 1 + (tta and preprocessing.mirror)]
        each = kept_bytes / (len(zooms) * len(runs))
        tilings = [Tiling(run, read, shape, preprocessing, zoom, each) for zoom in zooms for run in runs]

        def parse(part: Part) -> Scene:
            grid = tilings[0].grid
            cells, axes = _covering(grid, shape, part.slices)
            if tta:
                total = sum(self._probabilities(tiling, grid, cells) for tiling in tilings)
                logits = np.log(total / len(tilings) + 1e-12)
            else:
                logits = tilings[0].block(*cells)
            return Scene(self.taxonomy, self.metadata, logits, axes, self.temperature(tta), read(part))

        return parse

    def temperature(self, tta: bool = False) -> float:
        """What a scene's logits are divided by. With `tta` that was done before the averaging."""
        return self.metadata.calibration.temperature if self.metadata.calibration and not tta else 1

    def _mirrored(self, pixels: np.ndarray) -> np.ndarray:
        return self.engine.logits(pixels[:, ::-1])[:, ::-1]

    def _probabilities(self, tiling: Tiling, grid: Shape, cells: tuple[range, ...]) -> np.ndarray:
        own, axes = _covering(tiling.grid, grid, tuple(slice(span.start, span.stop) for span in cells))
        return softmax(resample(tiling.block(*own) / self.temperature(), *axes))


def _covering(old: Shape, new: Shape, wanted: tuple[slice, ...]) -> tuple[tuple[range, ...], tuple[Axis, ...]]:
    """The cells of a grid that give `wanted` when it is resized to `new`, and how to mix just those."""
    whole = [axis(*sides).part(span) for *sides, span in zip(old, new, wanted)]
    cells = tuple(range(line.low[0], line.high[-1] + 1) for line in whole)
    return cells, tuple(
        Axis(low - span.start, high - span.start, share) for (low, high, share), span in zip(whole, cells)
    )
