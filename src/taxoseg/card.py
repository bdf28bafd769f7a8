"""The card: all that a stored model says about itself besides its weights."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec

from taxoseg.errors import InputError
from taxoseg.images import Bands
from taxoseg.taxonomy import Taxonomy, Value

FORMAT_VERSION = 1
MODEL_FILE, CONFIG_FILE, LOG_FILE = "model.safetensors", "config.yaml", "log.jsonl"


class Reasoning(msgspec.Struct, frozen=True):
    """The shape of DependencyNet's modules."""

    channels: int  # for each class
    gwconvs: int
    intra: bool
    presence: bool
    residual: bool
    plain: bool


class Architecture(msgspec.Struct, frozen=True):
    backbone: str
    head: str
    width: int  # of the head's features
    output_stride: int
    bottleneck: int = 0  # HSNet's literal reading: the channels of h_c, if it lies inside the backbone
    reasoning: Reasoning | None = None


class Framing(msgspec.Struct, frozen=True):
    """The size at which the network sees an image."""

    size: int = 0  # images are scaled to about size x size pixels, keeping their shape; 0 keeps their size
    window: tuple[int, int] | None = None  # larger images are cut into overlapping windows
    multiple: int = 16  # of which the sides must be
    tta_zooms: tuple[float, ...] = (0.75, 1, 1.25)
    mirror: bool = True  # whether a mirrored image has the same classes
    usual: tuple[int, int] | None = None  # the shape of a typical training image, before it was scaled

    def at_training_scale(self, height: int, width: int) -> Self:
        """The framing for an image that shows more ground, or less, than the training images did."""
        ratio = self.size and math.sqrt(height * width / math.prod(self.usual or (self.size, self.size)))
        if not ratio or 0.9 < ratio < 1.1:
            return self
        size = max(round(self.size * ratio), 1)
        return msgspec.structs.replace(self, size=size, window=self.window or (self.size, self.size))

    def shape(self, height: int, width: int, zoom: float = 1) -> tuple[int, int]:
        scale = zoom * (self.size / math.sqrt(height * width) if self.size else 1)
        return self.snap(height * scale), self.snap(width * scale)

    def snap(self, side: float) -> int:
        return max(1, round(side / self.multiple)) * self.multiple


class Calibration(msgspec.Struct, frozen=True):
    """How far the model's confidence could be trusted on its validation images."""

    temperature: float  # that the logits are divided by
    images: int
    thresholds: tuple[float, ...]
    errors: tuple[float, ...]  # of back-off at each threshold: the mean over images


class Tree(msgspec.Struct, frozen=True):
    """A taxonomy as it is stored."""

    parents: dict[str, str | None]
    labels: list[tuple[Value, str]]
    classes: tuple[str, ...]
    colours: dict[str, Annotated[str, msgspec.Meta(pattern="^#[0-9a-f]{6}$")]] = {}

    @classmethod
    def of(cls, taxonomy: Taxonomy) -> Self:
        return cls(taxonomy.parents, list(taxonomy.labels.items()), taxonomy.classes, taxonomy.colours)

    def open(self) -> Taxonomy:
        return Taxonomy(self.parents, dict(self.labels), self.classes, self.colours)


class Card(msgspec.Struct, frozen=True):
    taxonomy: Tree
    architecture: Architecture
    bands: Bands
    framing: Framing
    held_out: tuple[str, ...] = ()  # digests of validation images that were drawn from the training images
    calibration: Calibration | None = None
    training: dict[str, Any] = {}  # how it was made, for people; nothing depends on it

    def to_metadata(self) -> dict[str, str]:
        parts = {key: json.dumps(value) for key, value in msgspec.to_builtins(self).items()}
        return {"format": "pt", "format_version": str(FORMAT_VERSION), **parts}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str] | None, path: Path) -> Self:
        if not metadata or not {"format_version", "taxonomy"} <= metadata.keys():
            raise InputError(f"{path} is not a taxoseg model. Give a run folder, its {MODEL_FILE} or an export.")
        if metadata["format_version"] != str(FORMAT_VERSION):
            raise InputError(
                f"{path} has format version {metadata['format_version']}, and this release reads "
                f"version {FORMAT_VERSION}. Upgrade taxoseg."
            )
        try:
            parts = {key: json.loads(metadata[key]) for key in cls.__struct_fields__ if key in metadata}
            return msgspec.convert(parts, cls)
        except (ValueError, msgspec.ValidationError) as error:
            raise damaged(path, error) from None


def damaged(path: Path, error: object) -> InputError:
    cause = " ".join(str(error).split())[:200]
    return InputError(f"{path} is damaged, or was not written by taxoseg ({cause}). Copy it again from its source.")


def is_export(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def model_file(model: str | Path, exports: bool = False) -> Path:
    """`exports`: whether an ONNX file will do."""
    path = Path(model) / MODEL_FILE if Path(model).is_dir() else Path(model)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the folder of a finished run, or its {MODEL_FILE}.")
    if is_export(path) and not exports:
        raise InputError(f"{path} is an export, which can only predict. Give the run that it was made from.")
    return path
