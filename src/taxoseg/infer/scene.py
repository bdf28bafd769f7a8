"""One image, parsed."""

from functools import cached_property

import numpy as np
from PIL import Image

from taxoseg.colours import node_colours
from taxoseg.images import Bands
from taxoseg.infer.upsample import argmax_resized, in_strips, softmax
from taxoseg.taxonomy import Taxonomy


class Scene:
    """A model's answer for one image. Everything is (H, W), at the image's size, and computed when asked for."""

    def __init__(self, taxonomy: Taxonomy, logits: np.ndarray, pixels: np.ndarray, bands: Bands) -> None:
        self.taxonomy = taxonomy
        self._logits, self._pixels, self._bands = logits, pixels, bands
        self.shape: tuple[int, int] = (pixels.shape[0], pixels.shape[1])

    @cached_property
    def labels(self) -> np.ndarray:
        """Class indices into the taxonomy."""
        return argmax_resized(self._logits, self.shape)

    @cached_property
    def confidence(self) -> np.ndarray:
        """The probability of each pixel's class."""
        return self.probability(self.labels)

    def at_level(self, level: int, summed: bool = False) -> np.ndarray:
        """Node indices on a level of the tree, where 1 is the top. A class above it stands for itself.

        The answer is the ancestor of the likeliest class or, if `summed`, the node whose classes are
        likeliest together.
        """
        ancestors = self.taxonomy.at_level(level)
        if not summed:
            return ancestors[self.labels]
        nodes = np.unique(ancestors[: len(self.taxonomy)])
        members = self.taxonomy.members()[nodes].T.astype(np.float32)
        return in_strips(self._logits, self.shape, lambda strip, _: nodes[(softmax(strip) @ members).argmax(2)])

    def probability(self, nodes: np.ndarray) -> np.ndarray:
        """The probability of the given node at each pixel. A group's is the sum of its classes'."""
        members = np.vstack([self.taxonomy.members(), np.ones(len(self.taxonomy), bool)])
        return in_strips(
            self._logits,
            self.shape,
            lambda strip, rows: (softmax(strip) * members[nodes[rows]]).sum(2).clip(0, 1),
        )

    def overlay(self, nodes: np.ndarray | None = None, opacity: float = 0.55) -> Image.Image:
        """The image, tinted by its labels or by other `nodes`."""
        tint = node_colours(self.taxonomy).take(self.labels if nodes is None else nodes, axis=0)
        return Image.blend(self._bands.picture(self._pixels), Image.fromarray(tint), opacity)
