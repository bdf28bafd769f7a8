"""The predictor that training, `eval` and `predict` share."""

import itertools
import math
import os
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from taxoseg.card import Card
from taxoseg.errors import InputError
from taxoseg.images import check_size, from_pil, read_raster, resize
from taxoseg.infer.scene import Scene
from taxoseg.infer.upsample import resize_maps, softmax

Picture = str | os.PathLike[str] | Image.Image | np.ndarray


class Engine(Protocol):
    card: Card
    graph: np.ndarray | None  # DependencyNet's, with the background last

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """(H, W, bands) as `card.bands` conforms them, to (h, w, classes) floats on a coarser grid."""


class Model:
    """A trained scene parser. Call it on a path, a PIL image or an (H, W) or (H, W, bands) array."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.card = engine, engine.card
        self.taxonomy = self.card.taxonomy.open()

    def __call__(self, image: Picture, tta: bool = False) -> Scene:
        """With `tta`, average the probabilities over several scales, each plain and mirrored."""
        return self.parse(self.read(image), tta)

    def read(self, image: Picture) -> np.ndarray:
        if isinstance(image, str | os.PathLike):
            return self.card.bands.conform(read_raster(Path(image)).shown(), image)
        array = from_pil(image).shown() if isinstance(image, Image.Image) else np.asarray(image)
        if array.ndim not in (2, 3) or array.dtype.kind not in "buif" or not array.size:
            raise InputError(
                f"Expected a path, a PIL image or an (H, W, bands) array, not {array.dtype} {array.shape}."
            )
        array = np.atleast_3d(array)
        check_size("The image", np.size(array, 0), np.size(array, 1))
        return self.card.bands.conform(array, f"An (H, W, bands) image of shape {array.shape}")

    def parse(self, pixels: np.ndarray, tta: bool = False) -> Scene:
        logits = self._augmented(pixels) if tta else self._windowed(self._scaled(pixels))
        return Scene(self.taxonomy, self.card, logits, self.temperature(tta), pixels)

    def temperature(self, tta: bool = False) -> float:
        """What a scene's logits are divided by. With `tta` that was done before the averaging."""
        return self.card.calibration.temperature if self.card.calibration and not tta else 1

    def _scaled(self, pixels: np.ndarray, zoom: float = 1) -> np.ndarray:
        return resize(pixels, self.card.framing.shape(pixels.shape[0], pixels.shape[1], zoom))

    def _augmented(self, pixels: np.ndarray) -> np.ndarray:
        total: np.ndarray | None = None
        zooms = sorted(self.card.framing.tta_zooms, reverse=True)  # the finest grid first
        ways = (1, -1) if self.card.framing.mirror else (1,)
        for zoom in zooms:
            scaled = self._scaled(pixels, zoom)
            for way in ways:
                logits = self._windowed(scaled[:, ::way])[:, ::way]
                grid = (logits if total is None else total).shape
                p = softmax(resize_maps(logits / self.temperature(), (grid[0], grid[1])))
                total = p if total is None else total + p
        assert total is not None
        return np.log(total / (len(ways) * len(zooms)) + 1e-12)

    def _windowed(self, pixels: np.ndarray) -> np.ndarray:
        """Slide a window that overlaps itself by a third or more, and fade each out towards its edges."""
        framing = self.card.framing
        height, width = pixels.shape[:2]
        tall, wide = map(min, (height, width), map(framing.snap, framing.window or (height, width)))
        if (tall, wide) == (height, width):
            return self.engine.logits(pixels)
        total = weights = np.empty(0)
        for top, left in itertools.product(
            _starts(height, tall, framing.multiple), _starts(width, wide, framing.multiple)
        ):
            logits = self.engine.logits(pixels[top : top + tall, left : left + wide])
            h, w, classes = logits.shape
            if not total.size:
                total = np.zeros((height * h // tall, width * w // wide, classes), np.float32)
                weights = np.zeros((*total.shape[:2], 1), np.float32)
            fade = np.outer(np.bartlett(h + 2)[1:-1], np.bartlett(w + 2)[1:-1]).astype(np.float32)[..., None]
            place = np.s_[top * h // tall : top * h // tall + h, left * w // wide : left * w // wide + w]
            total[place] += logits * fade
            weights[place] += fade
        total /= weights
        return total


def _starts(length: int, window: int, multiple: int) -> list[int]:
    spare, reach = (length - window) // multiple, max(1, 2 * window // 3 // multiple)
    return (np.linspace(0, spare, math.ceil(spare / reach) + 1).round().astype(int) * multiple).tolist()
