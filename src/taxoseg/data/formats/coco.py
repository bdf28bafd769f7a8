"""COCO's JSON, with polygons or run-length masks."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np

from taxoseg.data.formats.names import exported_taxonomy, hex_colour
from taxoseg.data.formats.shapes import Rle, encode_polygons, paint
from taxoseg.errors import InputError
from taxoseg.files import read_text
from taxoseg.images import check_size
from taxoseg.taxonomy import Value, is_background

Id = int | str


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    height: int = 0
    width: int = 0


class _Category(msgspec.Struct):
    id: int
    name: str
    supercategory: str | None = None
    color: Any = None


class _Object(msgspec.Struct, gc=False):
    image_id: Id
    category_id: int
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # parsed when it is drawn

    @property
    def has_shape(self) -> bool:
        return len(self.segmentation) > 16 or any(byte in b"0123456789" for byte in bytes(self.segmentation))


class CocoFile(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Object]
    categories: list[_Category]

    def classes(self) -> list[_Category]:
        """The categories, less the unused one that Roboflow adds as a parent of all others."""
        used = {item.category_id for item in self.annotations}
        return [category for category in self.categories if category.id in used or not self._is_parent(category)]

    def _is_parent(self, category: _Category) -> bool:
        at_top = category.supercategory in (None, "", "none")
        return at_top and any(other.supercategory == category.name for other in self.categories)


@dataclass(frozen=True, slots=True, eq=False)
class CocoShapes:
    name: str
    shape: tuple[int, int]
    objects: Sequence[tuple[int, msgspec.Raw]]
    background: int

    def key(self) -> str:
        values = [value for value, _ in self.objects]
        return hashlib.sha256(repr((self.name, self.background, values)).encode()).hexdigest()

    def draw(self, source: Path, shape: tuple[int, int]) -> np.ndarray:
        shape = self.shape if all(self.shape) else shape
        check_size(f"{source}: {self.name}", *shape)
        try:
            return paint(
                ((value, _encode(msgspec.json.decode(raw), shape)) for value, raw in self.objects),
                shape,
                self.background,
            )
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise InputError(f"{source}: a shape of {self.name} can't be drawn ({error}). Export it again.") from None


def _encode(segmentation: Any, shape: tuple[int, int]) -> Rle | None:
    from pycocotools import mask

    if isinstance(segmentation, list):
        return encode_polygons(segmentation if isinstance(segmentation[0], list) else [segmentation], shape)
    if tuple(segmentation["size"]) != shape:
        raise ValueError(f"its size is {segmentation['size']}, and the image's {list(shape)}")
    if isinstance(segmentation["counts"], str):
        return segmentation
    if sum(segmentation["counts"]) != shape[0] * shape[1]:
        raise ValueError("its runs don't add up to the image")
    return dict(mask.frPyObjects(segmentation, *shape))


def read_coco(path: Path) -> CocoFile | None:
    """None if the file is about something else."""
    text = read_text(path)
    if '"images"' not in text or '"annotations"' not in text:
        return None
    try:
        return msgspec.json.decode(text, type=CocoFile, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a valid COCO file ({error}). Export it again.") from None


class Categories:
    """The classes of several files, matched by name, since each file may number them in its own way."""

    def __init__(self, files: dict[Path, CocoFile]) -> None:
        self.values: dict[str, int] = {}
        groups: dict[Value, str] = {}
        colours: dict[Value, str] = {}
        for file in files.values():
            classes = file.classes()
            dummies = {category.name for category in file.categories if category not in classes}
            parents = {(category.supercategory or "").strip() for category in classes}
            for category in classes:
                taken = set(self.values.values())
                free = category.id if category.id not in taken else max(taken) + 1
                value = self.values.setdefault(category.name.strip(), free)
                group = (category.supercategory or "").strip()
                meaningless = (
                    group.lower() in ("none", "null") or (len(parents) == 1) or (group in dummies and len(dummies) == 1)
                )
                groups.setdefault(value, "" if meaningless else group)
                if colour := hex_colour(category.color):
                    colours[value] = colour
        taken = set(self.values.values())
        named = next(filter(is_background, self.values), "background")
        self.background = self.values.setdefault(named, max(taken) + 1 if 0 in taken else 0)
        names: dict[Value, str] = {value: name for name, value in sorted(self.values.items(), key=lambda item: item[1])}
        self.taxonomy = exported_taxonomy(next(iter(files)), names, groups).coloured(colours)

    def shapes(self, path: Path, file: CocoFile) -> list[tuple[PurePosixPath, CocoShapes]]:
        """Each image's file name, with what is drawn on it."""
        values = {category.id: self.values[category.name.strip()] for category in file.classes()}
        objects = defaultdict(list)
        for item in file.annotations:
            if item.category_id not in values:
                raise InputError(
                    f"{path} uses category {item.category_id}, but doesn't list it. Add it to `categories`."
                )
            if item.has_shape:
                objects[str(item.image_id)].append((values[item.category_id], item.segmentation))
        if len({str(image.id) for image in file.images}) < len(file.images):
            raise InputError(
                f"{path} gives two images the same id, so their shapes can't be told apart. Export it again."
            )
        return [
            (
                PurePosixPath(i.file_name.replace("\\", "/")),
                CocoShapes(i.file_name, (i.height, i.width), objects[str(i.id)], self.background),
            )
            for i in file.images
        ]
