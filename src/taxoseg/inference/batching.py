"""Parse a stream of images so that the network has work while the host decodes, counts and writes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from taxoseg.data.pixels.geotiff import Shape
from taxoseg.inference.scene import Scene

_MOST_IMAGES = 8
_MOST_PIXELS = 1 << 22  # in a batch, as the network sees them
_FEWEST_PAIRED = 4  # images: an odd one at the end has only half of the cores


class Answer(NamedTuple):
    logits: np.ndarray  # (h, w, classes)
    labels: np.ndarray | None  # their argmax at the image's size, if the device had room for it


@runtime_checkable
class BatchEngine(Protocol):
    def stage(self, pixels: np.ndarray) -> Any:
        """The network's input as an array that is ready to be sent to the device. Any thread may call it."""

    def start(self, staged: Sequence[Any], shapes: Sequence[Shape]) -> Callable[[], list[Answer]]:
        """Queue a batch of equal inputs, whose images have these shapes. The function waits for the answers."""


class Staged(NamedTuple):
    """An image that can go through the network in a batch."""

    engine: BatchEngine
    input: Any
    shape: Shape
    scene: Callable[[Answer], Scene]


@runtime_checkable
class PairEngine(Protocol):
    def can_pair(self, shape: Shape) -> bool:
        """Whether two inputs of this shape had better go through the network at once, on half of the cores each."""

    def in_pairs[A, B](self, function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        """Like `map`, for a function that runs the network."""


class Pairable(NamedTuple):
    """An image that a CPU can parse beside another."""

    engine: PairEngine
    parse: Callable[[], Scene]


type Ready = Staged | Pairable | Callable[[], Scene]
"""An image of which all is done that a reading thread can do. A function parses it alone."""


def parse_all[T](items: Iterable[tuple[T, Ready]]) -> Iterator[tuple[T, Scene]]:
    """In the same order. Scenes are given out while the network works on the next ones."""
    run: Any
    for kind, run in itertools.groupby(items, lambda item: type(item[1])):
        if kind is Staged:
            yield from _overlapping(_batches(run))
        elif kind is Pairable:
            yield from _paired(run)
        else:
            yield from ((key, parse()) for key, parse in run)


def _paired[T](items: Iterator[tuple[T, Pairable]]) -> Iterator[tuple[T, Scene]]:
    first = list(itertools.islice(items, _FEWEST_PAIRED))
    each = first[0][1].engine.in_pairs if len(first) == _FEWEST_PAIRED else map
    return each(lambda item: (item[0], item[1].parse()), itertools.chain(iter(first), items))


def _batches[T](items: Iterable[tuple[T, Staged]]) -> Iterator[Sequence[tuple[T, Staged]]]:
    for shape, alike in itertools.groupby(items, lambda item: tuple(item[1].input.shape)):
        count = min(max(_MOST_PIXELS // math.prod(shape[:2]), 1), _MOST_IMAGES)
        yield from itertools.batched(alike, count)


def _overlapping[T](batches: Iterable[Sequence[tuple[T, Staged]]]) -> Iterator[tuple[T, Scene]]:
    earlier: Sequence[tuple[T, Staged]] = ()
    wait: Callable[[], list[Answer]] = list
    for batch in itertools.chain(batches, [()]):
        answers = wait()
        if images := [image for _, image in batch]:
            wait = images[0].engine.start([image.input for image in images], [image.shape for image in images])
        yield from ((key, image.scene(answer)) for (key, image), answer in zip(earlier, answers))
        earlier = batch
