"""All that a run needs to go on from a step, in one safetensors file."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from safetensors import SafetensorError
from safetensors.torch import save
from torch import Tensor

from taxoseg.common.errors import InputError
from taxoseg.common.files import replacing
from taxoseg.models.storage import checksum, read_tensors, storable
from taxoseg.training.settings import upgraded

VERSION = 3
type Tensors = dict[str, Tensor]


class Progress(msgspec.Struct):
    """Where a run stands. A batch and its random numbers follow from the step, so they need no more."""

    settings: dict[str, Any]  # as they were resolved
    fold: int = 0  # how many of a cross-validation's models are done; the rest is about the one that follows them
    step: int = 0
    pace: list[int] = []
    step_seconds: float | None = None
    sums: dict[str, float] = {}  # of each loss, over the steps since the log's last line
    summed: int = 0
    scaler: dict[str, int | float] = {}  # the state of the loss scaling, in fp16
    log_lines: int = 0
    checks: list[tuple[int, float, float]] = []  # the step, the share of the schedule and the validation score
    elapsed: float = 0
    training_left: float | None = None
    scoring_left: float | None = None


class Checkpoint(NamedTuple):
    progress: Progress
    parts: Mapping[str, Tensors]


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    tensors = {f"{part}/{name}": storable(x) for part, own in checkpoint.parts.items() for name, x in own.items()}
    progress = json.dumps(msgspec.to_builtins(checkpoint.progress))
    metadata = {"format_version": str(VERSION), "progress": progress, "checksum": _checksum(tensors, progress)}
    with replacing(path, durable=True) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def _checksum(tensors: Tensors, progress: str) -> str:
    return f"{checksum(tensors)}{zlib.crc32(progress.encode()):08x}"


def read_checkpoint(content: bytes, path: Path) -> Checkpoint:
    try:
        tensors, metadata = read_tensors(content)
        if (version := metadata["format_version"]) not in map(str, range(1, VERSION + 1)):
            raise InputError(f"{path} has format version {version}. Upgrade taxoseg.")
        if metadata["checksum"] != (checksum(tensors) if version == "1" else _checksum(tensors, metadata["progress"])):
            raise KeyError("its checksum is wrong")
        progress = msgspec.convert(json.loads(metadata["progress"]), Progress)
        progress.settings = upgraded(progress.settings)
    except (SafetensorError, KeyError, json.JSONDecodeError, msgspec.MsgspecError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or remove it to start the run again.") from None
    parts: dict[str, Tensors] = {}
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor
    return Checkpoint(progress, parts)
