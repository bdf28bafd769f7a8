"""LabelMe's JSON: one file for each image."""

import base64
import io
import math
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from taxoseg.data.formats.shapes import check_points
from taxoseg.errors import InputError
from taxoseg.files import read_text
from taxoseg.images import check_size

BACKGROUND = "_background_"
UNFILLED = ("point", "points", "line", "linestrip")


class Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None  # a PNG in base64, laid at the first point


class LabelMeFile(msgspec.Struct, rename="camel"):
    shapes: list[Shape]
    image_path: str | None = None
    image_height: int | None = None
    image_width: int | None = None


def read_labelme(path: Path) -> LabelMeFile:
    try:
        return msgspec.json.decode(read_text(path), type=LabelMeFile, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a valid LabelMe file ({error}). Save it again, or remove it.") from None


@dataclass(frozen=True, slots=True, eq=False)
class LabelMeShapes:
    """Where shapes overlap the later wins, as LabelMe shows and exports them."""

    values: dict[str, int]  # of the labels in this file
    background: int

    def key(self) -> str:
        return repr((self.values, self.background))

    def draw(self, source: Path, shape: tuple[int, int]) -> np.ndarray:
        file = read_labelme(source)
        shape = (file.image_height or shape[0], file.image_width or shape[1])
        check_size(source, *shape)
        canvas = Image.new("I", shape[::-1], self.background)
        for item in file.shapes:
            if item.shape_type not in UNFILLED:
                try:
                    _fill(canvas, item, self.values[item.label.strip()])
                except (ValueError, OSError, KeyError, IndexError) as error:
                    raise InputError(
                        f"{source}: a shape of {item.label!r} can't be drawn ({error}). Draw it again."
                    ) from None
        return np.asarray(canvas)


def _fill(canvas: Image.Image, shape: Shape, value: int) -> None:
    pen, points = ImageDraw.Draw(canvas), check_points(shape.points, canvas.size)
    if shape.shape_type == "rectangle":
        pen.rectangle([*points.min(0), *points.max(0)], fill=value)
    elif shape.shape_type == "circle":
        radius = math.dist(points[0], points[1])
        pen.ellipse([*(points[0] - radius), *(points[0] + radius)], fill=value)
    elif shape.shape_type == "mask":
        with Image.open(io.BytesIO(base64.b64decode(shape.mask or "")), formats=["PNG"]) as patch:
            inside = np.atleast_3d(np.asarray(patch))[..., 0] > 0
        pen.bitmap(points.min(0).astype(int).tolist(), Image.fromarray(inside), fill=value)
    elif shape.shape_type in (None, "polygon", "oriented_rectangle", "rotation", "quadrilateral"):
        if len(points) >= 3:
            pen.polygon(points.ravel().tolist(), fill=value)
    else:
        raise ValueError(f"the type {shape.shape_type!r} is unknown")
