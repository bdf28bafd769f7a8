"""What `predict` answers, and the files that it writes for each image."""

import io
import itertools
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from taxoseg.analysis.documents import check_format
from taxoseg.analysis.measuring.cleaning import check_min_area, without_specks
from taxoseg.analysis.measuring.tables import Tables, file_blocks
from taxoseg.common.console import say
from taxoseg.common.errors import InputError, some
from taxoseg.common.files import CLASSES_FILE
from taxoseg.data.formats.masks import read_classes
from taxoseg.data.pixels.images import read_raster
from taxoseg.inference.backoff import shortfall, threshold_for
from taxoseg.inference.files.destination import Destination
from taxoseg.inference.files.submission import submission_ids
from taxoseg.inference.legend import LEGEND_SHARE
from taxoseg.inference.model import Model
from taxoseg.inference.scene import Scene


class Wanted(NamedTuple):
    level: int | None = None
    max_error: float | None = None
    confidence: bool = False
    tta: bool = False
    submission: bool = False
    tile: bool = False
    to: str = "masks"
    tolerance: float | None = None
    min_area: int = 0
    measure: bool = False
    pixel_size: str | None = None

    def key(self) -> str:
        """All that decides the labels. Stored folders have it, so the text for the older options must not change."""
        newer = (self.to, self.tolerance, self.min_area)
        return repr((self.level, self.max_error, self.tta, self.tile, *newer * (newer != ("masks", None, 0))))

    def check(self, model: Model) -> None:
        check_format(self.to, self.tolerance)
        check_min_area(self.min_area)
        if self.pixel_size is not None and not self.measure:
            raise InputError("--pixel-size is for measurements. Add --measure.")
        if self.level is not None:
            model.taxonomy.at_level(self.level)
        if self.max_error is not None:
            threshold_for(model.metadata.calibration, self.max_error)

    def answer(self, scene: Scene) -> np.ndarray:
        """The nodes that are wanted, still with their specks."""
        nodes = scene.labels if self.max_error is None else scene.back_off(self.max_error)
        return nodes if self.level is None else scene.taxonomy.at_level(self.level)[nodes]

    def nodes(self, scene: Scene) -> np.ndarray:
        """The final answer for a whole photo or frame."""
        nodes = self.answer(scene)
        return without_specks(nodes.astype(np.int16), self.min_area) if self.min_area > 1 else nodes

    def with_confidence(self, scene: Scene, whole: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The `nodes` of a whole photo or the `answer` for a part, and their probability as bytes if that is wanted."""
        if self.confidence and self.max_error is not None and self.level is None and self.min_area <= 1:
            return scene.back_off_with_probability(self.max_error)
        nodes = self.nodes(scene) if whole else self.answer(scene)
        return nodes, scene.probability(nodes, as_bytes=True) if self.confidence else None


def overlay_jpeg(overlay: Image.Image) -> bytes:
    overlay.thumbnail((65_000, 65_000))  # JPEG's limit
    overlay.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()


class Outputs:
    """Checks what is wanted before anything is written, then claims the folder."""

    def __init__(self, model: Model, inputs: Mapping[str, Path], folder: Path, wanted: Wanted, overwrite: bool) -> None:
        wanted.check(model)
        self.folder, self.wanted, self._inputs, self._taxonomy = folder, wanted, inputs, model.taxonomy
        self._ids = submission_ids(model.taxonomy) if wanted.submission else None
        if wanted.max_error is not None and (reason := shortfall(model.metadata.calibration, wanted.max_error)):
            say(reason)
        self.destination = Destination(folder, inputs, model.taxonomy, wanted.to, wanted.tolerance)
        self.labels = self.destination.labels
        self.tables = None
        if wanted.measure:
            self.tables = Tables(self.labels.ledger, model.taxonomy, wanted.pixel_size, level=wanted.level)
        self.destination.claim(model.metadata, wanted.key(), overwrite, lambda: self._repeats(model, inputs))

    def _repeats(self, model: Model, inputs: Mapping[str, Path]) -> bool:
        """Whether the model gives the overlays that the folder holds. Unlike masks, nobody corrects those."""
        paths = ((path, self.folder / "overlays" / f"{name}.jpg") for name, path in inputs.items())
        changed = []
        for path, overlay in itertools.islice((pair for pair in paths if pair[1].is_file()), 4):
            scene, stored = model(path, self.wanted.tta, self.wanted.tile), read_raster(overlay).array
            bare = scene.overlay(self.wanted.nodes(scene), legend=False)
            own = np.asarray(Image.open(io.BytesIO(overlay_jpeg(bare))), np.int16)
            # Earlier releases drew the legend otherwise, so only JPEG's blocks of 16 rows above it are compared.
            above = np.s_[: max(int(scene.shape[0] * (1 - LEGEND_SHARE)) // 16, 1) * 16 - 1]
            own, stored = own[above], stored[above]
            changed.append(np.mean(np.abs(own - stored).max(2) > 24) if own.shape == stored.shape else 1)
        return bool(changed and np.mean(changed) < 0.005)

    def write(self, name: str, scene: Scene) -> Path:
        """Write all that is wanted for one image, and give the path of its labels."""
        nodes, sure = self.wanted.with_confidence(scene, whole=True)
        self.write_overlay(name, scene.figure(nodes))
        if self._ids is not None:
            self._save(
                Image.fromarray(self._ids[scene.labels]), f"submission/{Path(name).name}.png", name, format="PNG"
            )
        if sure is not None:
            self._save(Image.fromarray(sure), f"confidence/{name}.png", name, format="PNG", compress_level=1)
        path = self.labels.write(name, self._inputs[name], nodes)
        if self.tables:
            self.tables.add(name, nodes)
        return path

    def measure_kept(self) -> None:
        """Measure the masks that stay as they are, with their corrections."""
        if not self.tables:
            return
        kept = self.destination.kept
        masks = {name: path for name, path in kept.items() if path.is_relative_to(self.folder / "masks")}
        for name, path in masks.items():
            listed = read_classes(self.folder / CLASSES_FILE).items()
            nodes = {value: self._taxonomy.index[own] for value, own in listed if own in self._taxonomy.index}
            self.tables.add_blocks(name, *file_blocks(path, nodes))
        if others := sorted(kept.keys() - masks.keys()):
            say(f"The tables leave out {some(others, 3)}. To measure them too, run `taxoseg measure {self.folder}`.")

    def write_overlay(self, name: str, overlay: Image.Image) -> None:
        with self.labels.writing(f"overlays/{name}.jpg", name) as scratch:
            scratch.write_bytes(overlay_jpeg(overlay))

    def writing(self, file: str) -> AbstractContextManager[Path]:
        """A scratch path for the output of this name, such as `confidence/a.tif`."""
        return self.labels.writing(file, file.partition("/")[2].rpartition(".")[0])

    def _save(self, image: Image.Image, file: str, name: str, **options: Any) -> None:
        with self.labels.writing(file, name) as scratch:
            image.save(scratch, **options)
