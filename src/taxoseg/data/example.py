"""One checked image with its labels."""

from dataclasses import dataclass

import numpy as np

from taxoseg.data.decoder import Decoder
from taxoseg.data.sample import Sample
from taxoseg.data.survey import ImageFacts, MaskFacts, load_mask
from taxoseg.images import Bands, read_raster, upright
from taxoseg.taxonomy import Taxonomy


@dataclass(frozen=True, slots=True, eq=False)
class Example:
    sample: Sample
    image: ImageFacts
    mask: MaskFacts
    decoder: Decoder
    taxonomy: Taxonomy
    turn: int = 1  # the orientation that the mask needs, if it was drawn on the photo as stored

    def pixels(self, bands: Bands) -> np.ndarray:
        return bands.conform(read_raster(self.sample.image).shown(), self.sample.image)

    def labels(self) -> np.ndarray:
        """(H, W) node indices, VOID where ignored."""
        mask = load_mask(self.sample, self.image.shape)
        return upright(self.decoder.decode(mask, self.mask, self.taxonomy), self.turn)

    def counts(self) -> dict[int, int]:
        """Pixels for each node, and for the decoder's markers. It opens no file."""
        counts: dict[int, int] = {}
        for node, count in zip(self.decoder.nodes(self.mask, self.taxonomy), self.mask.counts):
            counts[node] = counts.get(node, 0) + count
        return counts
