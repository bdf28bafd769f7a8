"""Parse many files, and write a mask and an overlay for each."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from taxoseg.console import track, warn
from taxoseg.errors import InputError, some
from taxoseg.files import replacing, walk, write_json
from taxoseg.images import is_image
from taxoseg.infer.backoff import shortfall, threshold_for
from taxoseg.infer.cityscapes import submission_ids
from taxoseg.infer.mask_values import CLASSES_FILE, MaskValues, read_classes
from taxoseg.infer.model import Model
from taxoseg.infer.scene import Scene
from taxoseg.parallel import ahead

_FOLDERS = ("masks", "overlays", "confidence", "submission")


class Wanted(NamedTuple):
    level: int | None = None
    max_error: float | None = None
    confidence: bool = False
    tta: bool = False
    submission: bool = False


def name_inputs(inputs: Sequence[Path], out: Path) -> dict[str, Path]:
    """Give each image the name that its outputs get: its path below the input folder, with no ending.

    Where that isn't unique, the name also gets the input's folder, the file's ending or a number.
    """
    found: dict[Path, tuple[str, str]] = {}
    for given in inputs:
        if not given.exists():
            raise InputError(f"{given} does not exist. Check the path.")
        root = given if given.is_dir() else given.parent
        for path in filter(is_image, walk(given)) if given.is_dir() else [given]:
            found.setdefault(path, (root.resolve().name, path.relative_to(root).with_suffix("").as_posix()))
    if not found:
        raise InputError(f"There are no images in {some(inputs)}.")
    written = [out.resolve() / folder for folder in _FOLDERS]
    if inside := [path for path in found if any(map(path.resolve().is_relative_to, written))]:
        raise InputError(f"{inside[0]} lies where the output goes, and could be overwritten. Choose another --out.")

    names = {path: name for path, (_, name) in found.items()}
    longer: list[Callable[[Path, int], str]] = [
        lambda path, _: "/".join(found[path]) if len(inputs) > 1 else names[path],
        lambda path, _: f"{names[path]}_{path.suffix[1:]}",
        lambda path, i: f"{names[path]}_{i}",
    ]
    for rename in longer:
        uses = Counter(name.casefold() for name in names.values())
        names = {p: name if uses[name.casefold()] == 1 else rename(p, i) for i, (p, name) in enumerate(names.items())}
    return {name: path for path, name in names.items()}


def claim_output(out: Path, values: MaskValues) -> None:
    """Add to a folder of our own predictions, but never write among anyone else's files, such as true masks."""
    if (out / CLASSES_FILE).is_file() and (out / "overlays").is_dir():
        if {str(value): name for value, name in read_classes(out / CLASSES_FILE).items()} != values.names:
            raise InputError(f"{out} holds predictions with other classes. Choose another --out.")
    elif taken := [out / name for name in (*_FOLDERS, CLASSES_FILE) if (out / name).is_file() or walk(out / name)]:
        raise InputError(f"{taken[0]} exists and is not taxoseg's output. Choose another --out.")
    write_json(out / CLASSES_FILE, values.names)
    (out / "overlays").mkdir(exist_ok=True)


def predict_files(model: Model, inputs: dict[str, Path], out: Path, wanted: Wanted) -> list[Path]:
    """Reading, the network and writing overlap. A file that can't be read doesn't stop the others."""
    values = MaskValues(model.taxonomy)
    ids = submission_ids(model.taxonomy) if wanted.submission else None
    ancestors = model.taxonomy.at_level(model.taxonomy.depth if wanted.level is None else wanted.level)
    if wanted.max_error is not None:
        threshold_for(model.card.calibration, wanted.max_error)  # refuses a wrong one before anything is written
        if reason := shortfall(model.card.calibration, wanted.max_error):
            warn(reason)
    claim_output(out, values)
    faults: list[str] = []

    def read(name: str) -> tuple[str, np.ndarray | None]:
        try:
            return name, model.read(inputs[name])
        except InputError as error:
            faults.append(str(error))
            return name, None

    def write(parsed: tuple[str, Scene]) -> Path:
        name, scene = parsed
        nodes = ancestors[scene.labels if wanted.max_error is None else scene.back_off(wanted.max_error)]
        _save(scene.overlay(nodes), out / "overlays" / f"{name}.jpg", "JPEG", quality=85)
        if ids is not None:
            _save(Image.fromarray(ids[scene.labels]), out / "submission" / f"{Path(name).name}.png", "PNG")
        if wanted.confidence:
            grey = np.round(scene.probability(nodes) * 255).astype(np.uint8)
            _save(Image.fromarray(grey), out / "confidence" / f"{name}.png", "PNG", compress_level=1)
        return _save(values.image(nodes), out / "masks" / f"{name}.png", "PNG", compress_level=3)

    loaded = track(ahead(read, inputs, 2), "Predicting", len(inputs))
    masks = list(ahead(write, ((name, model.parse(x, wanted.tta)) for name, x in loaded if x is not None), 2))
    if faults:
        raise InputError(
            "\n".join([f"{len(faults)} of {len(inputs)} files failed; the others are in {out}.", *faults[:20]])
        )
    return masks


def _save(image: Image.Image, path: Path, kind: str, **options: int) -> Path:
    with replacing(path) as scratch:
        image.save(scratch, kind, **options)
    return path
