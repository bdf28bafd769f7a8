"""How thin the labelled objects are, which decides at what size and in what detail the network must see them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from taxoseg.common.threads import ahead
from taxoseg.data.example import Example
from taxoseg.taxonomy.contacts import Contacts
from taxoseg.training.batches.sampling import varied_order

_MOST_MASKS, _MOST_PIXELS = 16, 50e6
_LEAST_OUTLINE = 150  # pixels, in all the measured masks. A class with less may be stray pixels.
_EXCUSED = 12  # One class in so many may be lost before all the others pay for a larger size.


class Thinnest(NamedTuple):
    name: str
    pixels: float


def thinnest_class(examples: Sequence[Example]) -> Thinnest | None:
    """A class's thickness is twice its area over its outline: a line's width, or a disc's radius.

    It is measured on a few masks that cover the classes. An outline against void pixels doesn't count, since a
    scribble's is not that of the object.
    """
    taxonomy, count = examples[0].taxonomy, math.ceil(_MOST_PIXELS / math.prod(examples[0].image.shape))
    chosen = varied_order(examples, 0)[: min(count, _MOST_MASKS)]
    classes = len(taxonomy)
    contacts, areas = Contacts(classes), np.zeros(classes)
    for example, labels in zip(chosen, ahead(Example.labels, chosen)):
        contacts.add(labels)
        counts = example.counts()
        areas += [counts.get(leaf, 0) for leaf in range(classes)]
    outlines = contacts.boundary[:-1, :-1].sum(1) * math.pi / 4  # A slanted edge has more pixel sides than length.
    known = np.flatnonzero(outlines >= _LEAST_OUTLINE)
    found = sorted((2 * areas[leaf] / outlines[leaf], taxonomy[leaf]) for leaf in known)
    if not found:
        return None
    pixels, name = found[(len(found) - 1) // _EXCUSED]
    return Thinnest(name, float(pixels))
