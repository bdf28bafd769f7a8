"""A model's metadata: all that a stored model says about itself besides its weights."""

import base64
import json
import math
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np

from taxoseg.common.errors import InputError
from taxoseg.data.example import Example
from taxoseg.data.pixels.images import Bands
from taxoseg.taxonomy.tree import Taxonomy, Value

FORMAT_VERSION = 3
MODEL_FILE, CONFIG_FILE, LOG_FILE = "model.safetensors", "config.yaml", "log.jsonl"
CLASS_IMAGES = "class_images"
"""In a model's notes on its training: how many of the images held each class."""
CUSTOM_HEAD = "custom"
"""The head of a model that is a user's own module. The name of its class stands in the place of the backbone."""
_BEFORE_VERSION_3 = {"attention_window": 0, "detail": "shallow", "gate": None}


class Reasoning(msgspec.Struct, frozen=True, omit_defaults=True):
    """The shape of DependencyNet's modules. Defaults are not stored, so older models keep their fingerprints."""

    channels: int  # for each class
    gwconvs: int
    intra: bool
    presence: bool
    residual: bool
    plain: bool
    classifier: Literal["dense", "grouped"] = "dense"
    pooling: Literal["mean", "max"] = "mean"


class Gate(msgspec.Struct, frozen=True):
    """The arguments of the `tree` method's gate."""

    groups: tuple[int, ...]
    power: float


class Architecture(msgspec.Struct, frozen=True):
    backbone: str
    head: str
    width: int  # of the head's features
    output_stride: int
    bottleneck: int = 0  # HSNet's literal reading: the channels of h_c, if it lies inside the backbone
    reasoning: Reasoning | None = None
    attention_window: int = 0
    detail: Literal["shallow", "deep", "fine"] = "shallow"
    gate: Gate | None = None


class Preprocessing(msgspec.Struct, frozen=True):
    """The size at which the network sees an image."""

    size: int = 0  # images are scaled to about size x size pixels, keeping their shape; 0 keeps their size
    window: tuple[int, int] | None = None  # larger images are cut into overlapping windows
    multiple: int = 16  # of which the sides must be
    tta_zooms: tuple[float, ...] = (0.75, 1, 1.25)
    mirror: bool = True  # whether a mirrored image has the same classes
    usual: tuple[int, int] | None = None  # the shape of a typical training image, before it was scaled

    def at_training_scale(self, height: int, width: int) -> Self:
        """The preprocessing for an image that shows more ground, or less, than the training images did."""
        ratio = self.size and math.sqrt(height * width / math.prod(self.usual or (self.size, self.size)))
        if not ratio or 0.9 < ratio < 1.1:
            return self
        size = max(round(self.size * ratio), 1)
        return msgspec.structs.replace(self, size=size, window=self.window or (self.size, self.size))

    def shape(self, height: int, width: int, zoom: float = 1) -> tuple[int, int]:
        scale = zoom * (self.size / math.sqrt(height * width) if self.size else 1)
        return self.snap(height * scale), self.snap(width * scale)

    def shape_of(self, example: Example, zoom: float = 1) -> tuple[int, int]:
        """The size at which the network sees an example."""
        shape = example.image.shape
        return (self.at_training_scale(*shape) if example.image.mapped else self).shape(*shape, zoom)

    def snap(self, side: float) -> int:
        return max(1, round(side / self.multiple)) * self.multiple


class Calibration(msgspec.Struct, frozen=True):
    """How far the model's confidence could be trusted on its validation images."""

    temperature: float  # that the logits are divided by
    images: int
    thresholds: tuple[float, ...]
    errors: tuple[float, ...]  # of back-off at each threshold: the mean over groups of related images
    groups: int | None = None  # a version 1 model didn't count them, and took each image for one

    @property
    def independent(self) -> int:
        return self.groups or self.images


class Provenance(msgspec.Struct, frozen=True):
    """The images that a model has seen, as packed digests, from which no picture can be recovered."""

    trained: str = ""
    held_out: str = ""  # validation images that were drawn from the training images
    groups: str = "auto"  # how related images were found
    earlier_draws: tuple[str, ...] = ()  # all that version 1 kept: one digest of the names in each such draw


def pack_digests(digests: Iterable[int]) -> str:
    return base64.b64encode(np.array(sorted(set(digests)), ">u8").tobytes()).decode()


def unpack_digests(packed: str) -> set[int]:
    return set(np.frombuffer(base64.b64decode(packed), ">u8").tolist())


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


class ModelMetadata(msgspec.Struct, frozen=True):
    taxonomy: Tree
    architecture: Architecture
    bands: Bands
    preprocessing: Preprocessing = msgspec.field(name="framing")
    provenance: Provenance = Provenance()
    calibration: Calibration | None = None
    training: dict[str, Any] = {}  # how it was made, for people; nothing depends on it
    weights: str = ""  # their checksum, which an export inherits

    def fingerprint(self) -> str:
        """It tells this model from others, and changes with any digit of the metadata."""
        return _checksum(self._parts())

    def _parts(self) -> dict[str, str]:
        parts = msgspec.to_builtins(self)
        for name, value in _BEFORE_VERSION_3.items():  # Left out, so that older models keep their fingerprints.
            if parts["architecture"][name] == value:
                del parts["architecture"][name]
        return {key: json.dumps(value) for key, value in parts.items()}

    def to_entries(self) -> dict[str, str]:
        return {
            "format": "pt",
            "format_version": str(FORMAT_VERSION),
            "card_checksum": self.fingerprint(),
        } | self._parts()

    @classmethod
    def from_entries(cls, entries: Mapping[str, str] | None, path: Path) -> Self:
        if not entries or not {"format_version", "taxonomy"} <= entries.keys():
            raise InputError(f"{path} is not a taxoseg model. Give a run folder, its {MODEL_FILE} or an export.")
        version = entries["format_version"]
        if version not in map(str, range(1, FORMAT_VERSION + 1)):
            raise InputError(
                f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade taxoseg."
            )
        texts = {key: entries[key] for key in cls.__struct_encode_fields__ if key in entries}
        if version != "1" and entries.get("card_checksum") != _checksum(texts):
            raise damaged(path, "the checksum of its metadata is wrong")
        try:
            parts = {key: json.loads(text) for key, text in texts.items()}
            if version == "1":
                parts["provenance"] = {"earlier_draws": json.loads(entries["held_out"])}
            return msgspec.convert(parts, cls)
        except (ValueError, KeyError) as error:
            raise damaged(path, error) from None


def _checksum(texts: Mapping[str, str]) -> str:
    return f"{zlib.crc32(ascii(sorted(texts.items())).encode()):08x}"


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
