"""Parse a raster of any size a block at a time, into labels that lie on the same ground."""

import math
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from taxoseg.analysis.measuring.cleaning import blocks_without_specks
from taxoseg.common.console import track
from taxoseg.common.threads import ahead
from taxoseg.data.formats.masks import NO_DATA
from taxoseg.data.pixels.geotiff import WRITTEN_TILE, Part, created, ground_of, opened, parts_of
from taxoseg.data.pixels.images import Bands, Raster, decoding, part_of_dataset, value_range
from taxoseg.inference.files.outputs import Outputs
from taxoseg.inference.legend import largest_first, with_whole_legend
from taxoseg.inference.model import Model
from taxoseg.inference.scene import Scene, tint
from taxoseg.taxonomy.tree import VOID

_BLOCK_VALUES = 150_000_000  # a block's pixels, times its classes or bands
_KEPT_BYTES = 300_000_000
_SAMPLE = 512  # the side of the even sample by which the whole raster is judged
_PREVIEW = 2048  # the longer side of the overlay, at most

type _Block = tuple[Part, np.ndarray]


def predict_raster(model: Model, path: Path, name: str, outputs: Outputs) -> Path:
    wanted = outputs.wanted
    with ExitStack() as stack:
        with decoding(path):
            source = stack.enter_context(opened(path))
        confidence = None
        if wanted.confidence:
            scratch = stack.enter_context(outputs.writing(f"confidence/{name}.tif"))
            confidence = stack.enter_context(created(scratch, path, dtype="uint8", nodata=0))
        preview = _Preview(source.shape)

        def answer(block: tuple[Part, np.ndarray, Scene]) -> tuple[Part, np.ndarray, np.ndarray | None]:
            part, empty, scene = block
            nodes, sure = wanted.with_confidence(scene, whole=False)
            preview.add_pixels(part, scene.pixels, empty, model.metadata.bands)
            sure = None if sure is None else np.where(empty, 0, sure.clip(min=1))
            return part, np.where(empty, np.int16(NO_DATA), nodes).astype(np.int16, copy=False), sure

        def answers() -> Iterator[_Block]:
            for part, nodes, sure in ahead(answer, _blocks(model, source, path, wanted.tta), 1):
                if confidence:
                    confidence.write(sure, 1, window=part.window)
                yield part, nodes

        blocks = answers()
        if wanted.min_area > 1:
            blocks = blocks_without_specks(blocks, source.shape, wanted.min_area, NO_DATA)
        blocks = preview.passing(blocks)
        if outputs.tables:
            recording = _Recording(stack.enter_context(tempfile.TemporaryFile(dir=outputs.folder)))
            blocks = recording.passing(blocks)
        written = outputs.labels.write_raster(name, path, source.shape, blocks)
        if outputs.tables:
            outputs.tables.add_blocks(name, recording, source.shape, ground_of(source, Part.all_of(source.shape)))
    overlay = tint(Bands(), preview.picture, preview.nodes, model.taxonomy)
    outputs.write_overlay(name, with_whole_legend(overlay, largest_first(preview.nodes), model.taxonomy))
    return written


class _Preview:
    """An even sample of a raster's pixels and of its nodes."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._step = math.ceil(max(shape) / _PREVIEW)
        small = [math.ceil(side / self._step) for side in shape]
        self.picture, self.nodes = np.zeros((*small, 3), np.uint8), np.full(small, VOID, np.int16)

    def add_pixels(self, part: Part, pixels: np.ndarray, empty: np.ndarray, bands: Bands) -> None:
        taken, place = self._slices(part)
        if pixels[taken].size:
            self.picture[place] = np.where(empty[taken][..., None], 0, np.asarray(bands.picture(pixels[taken])))

    def passing(self, blocks: Iterable[_Block]) -> Iterator[_Block]:
        for part, nodes in blocks:
            taken, place = self._slices(part)
            self.nodes[place] = nodes[taken].clip(min=VOID)
            yield part, nodes

    def _slices(self, part: Part) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """Which of a part's pixels are taken, and where they go."""
        step = self._step
        taken = tuple(slice(-span.start % step, None, step) for span in part.slices)
        return taken, tuple(slice(math.ceil(span.start / step), math.ceil(span.stop / step)) for span in part.slices)


class _Recording:
    """Keeps the blocks that pass in a file, to give them a second time."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._sizes = file, list[tuple[Part, int]]()

    def passing(self, blocks: Iterable[_Block]) -> Iterator[_Block]:
        for part, nodes in blocks:
            self._sizes.append((part, self._file.write(zlib.compress(nodes.astype(np.int16).tobytes(), 1))))
            yield part, nodes

    def __iter__(self) -> Iterator[_Block]:
        self._file.seek(0)
        for part, size in self._sizes:
            nodes = np.frombuffer(zlib.decompress(self._file.read(size)), np.int16)
            yield part, nodes.reshape(part.bottom - part.top, -1)


def _blocks(model: Model, source: Any, path: Path, tta: bool) -> Iterator[tuple[Part, np.ndarray, Scene]]:
    """Each block that holds any data, where it holds none, and its scene."""

    def raster(part: Part, shape: tuple[int, ...] | None = None) -> Raster:
        with decoding(path):
            return part_of_dataset(source, part, path, shape)

    sample = raster(Part.all_of(source.shape), tuple(min(side, _SAMPLE) for side in source.shape))
    shown, transparent = sample.shown(), sample.transparent()
    model.conform(shown, path)
    span = value_range(shown[..., : 3 if shown.shape[2] > 2 else 1])  # one contrast for all windows

    def read(part: Part) -> np.ndarray:
        return model.metadata.bands.conform(raster(part).shown(), path, span)

    parse = model.parser(read, source.shape, tta, True, _KEPT_BYTES)
    depth = max(len(model.taxonomy) * (3 if tta else 1), 8 * source.count, 32)
    side = max(int(math.sqrt(_BLOCK_VALUES / depth)) // WRITTEN_TILE, 1) * WRITTEN_TILE
    parts = parts_of(source.shape, side, side)
    for part in track(parts, path.name, len(parts)):
        gaps = raster(part).gaps(transparent)
        empty = np.zeros((part.bottom - part.top, part.right - part.left), bool) if gaps is None else gaps
        if not empty.all():
            yield part, empty, parse(part)
