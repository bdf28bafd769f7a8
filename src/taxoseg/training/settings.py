"""The settings of a run. None means "choose for me"; a run's config.yaml holds what was chosen."""

import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from taxoseg.common.errors import InputError, hint
from taxoseg.common.files import Null, file_or_builtin, read_yaml
from taxoseg.data.source import Source

METHODS = ("flat", "hsnet", "dependency", "tree")
SEGMENTS = 24  # that a timed schedule is cut into

Count = Annotated[int, Meta(ge=1)]
Side = Annotated[int, Meta(ge=16, le=16384)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Weight = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Settings are frozen, and checked as they are built."""


class HSNet(Section, frozen=True):
    level: Count = 1
    forward: Literal["match", "truth", "none"] = "match"
    backward: Literal["match", "truth", "none"] = "match"
    c2f: Literal["grouped", "conv"] = "grouped"
    f2c: Literal["max", "mean", "conv"] = "max"
    kernel: Literal[1, 3, 5, 7] = 3
    compare: Literal["probabilities", "logits"] = "probabilities"
    distance: Literal["l1", "l2"] = "l1"
    stop_gradient: Literal["none", "modules", "network"] = "none"
    match_void: bool = False
    bottleneck: bool = False
    loss_stride: Count | None = None  # None is the grid of the logits
    coarse_jaccard: bool = False
    fine_weight: Weight = 1
    coarse_weight: Weight = 1
    forward_weight: Weight = 1
    backward_weight: Weight = 1


class Dependency(Section, frozen=True):
    graph: Literal["conn", "edge", "arithmetic", "geometric", "quadratic", "ones"] = "conn"
    shuffle_graph: bool = False
    graph_masks: Count | None = None
    channels: Count | None = None
    gwconvs: Annotated[int, Meta(ge=0, le=8)] = 2
    intra: bool = True
    presence: bool = True
    residual: bool = True
    plain: bool = False
    classifier: Literal["dense", "grouped"] = "dense"
    pooling: Literal["mean", "max"] = "mean"
    seg_reduction: Literal["mean", "sum"] = "mean"
    presence_weight: Weight = 0.1
    seg_weight: Weight = 0.1


class Settings(Section, frozen=True):
    """docs/settings.md says what each one does."""

    data: tuple[Source, ...] = ()
    groups: str = "auto"
    folds: Annotated[int, Meta(ge=2, le=100)] | None = None
    fold_steps: Count | None = None

    model: str | None = None
    from_: str | None = msgspec.field(default=None, name="from")
    weights: str = "pretrained"
    width: Annotated[int, Meta(ge=16, le=4096, multiple_of=8)] | None = None
    output_stride: Literal[8, 16, 32] | None = None
    attention_window: Annotated[int, Meta(ge=0, le=1024)] | None = None
    detail: Literal["shallow", "deep", "fine"] | None = None
    frozen: bool | None = None
    normalisation: Literal["backbone", "imagenet"] = "backbone"

    teacher: str | None = None
    teacher_weight: Weight = 1
    unlabelled: tuple[str, ...] = ()
    sparse: bool | None = None
    propagate: bool | None = None

    method: tuple[str, ...] | None = None
    losses: tuple[str, ...] = ()
    shuffle_tree: bool = False
    tree_weight: Weight = 1
    tree_gate: Annotated[float, Meta(ge=0, le=100)] | None = None
    hsnet: HSNet = HSNet()
    dependency: Dependency = Dependency()

    steps: Count | None = None
    minutes: Positive | None = None
    pace: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(min_length=SEGMENTS, max_length=SEGMENTS)] | None = (
        None
    )
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    size: Side | Literal["native"] | None = None
    window: tuple[Side, Side] | None = None
    crop: tuple[Side, Side] | None = None
    batch_size: Count | None = None
    zoom: tuple[Positive, Positive] | None = None
    flip: bool | None = None
    jitter: Share | None = None
    rare_share: Share | None = None
    views: Count | None = None
    most_images: Annotated[int, Meta(ge=2)] | None = None
    tta_zooms: Annotated[tuple[Positive, ...], Meta(min_length=1)] = (0.75, 1, 1.25)

    optimiser: Literal["muon", "adamw", "sgd"] | None = None
    lr: Positive | None = None
    backbone_lr: Weight | None = None
    layer_decay: Share | None = None
    weight_decay: Weight | None = None
    warmup: Share = 0.05
    power: Weight = 1
    jaccard: Weight = 2
    loss_stride: Count | None = None
    ema: Annotated[float, Meta(ge=0, lt=1)] = 0
    norm: Literal["auto", "local", "synced", "frozen"] = "auto"

    validations: Count | None = None
    val_images: Annotated[int, Meta(ge=0)] | None = None
    patience: Count | None = None

    device: str = "auto"
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    accumulate: Count = 1
    recompute: bool = False
    compile: bool = False
    memory_gb: Weight = 1.5
    cache_gb: Weight | None = None
    checkpoint_minutes: Weight = 2

    def __post_init__(self) -> None:
        for name in self.method or ():
            if name not in METHODS:
                raise ValueError(f"There is no method {name!r}. {hint(name, METHODS)}")
        if self.steps and self.minutes:
            raise ValueError("Give `steps` or `minutes`, not both.")
        if self.pace is not None and sum(self.pace) != self.steps:
            raise ValueError("`pace` must add up to `steps`. Remove `pace` for an even schedule.")
        if self.propagate and (self.teacher or self.sparse is False):
            raise ValueError("`propagate` is for sparse labels with no teacher. Leave it out.")
        if self.patience and self.val_images == 0:
            raise ValueError("`patience` needs images to validate on, and `val_images` is 0.")
        if self.folds and (self.patience or self.val_images):
            raise ValueError("With `folds`, the model trains on every image, so none is left to validate it on.")
        if self.zoom and self.zoom[0] > self.zoom[1]:
            raise ValueError("`zoom` is the smallest factor, then the largest.")

    def filled(self, **defaults: Any) -> Settings:
        """These settings, with `defaults` wherever the choice was left to us."""
        open_ = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return msgspec.structs.replace(self, **open_)

    def uses(self, method: str) -> bool:
        return method in (self.method or ())

    def plain(self) -> dict[str, Any]:
        return json.loads(json.dumps(msgspec.to_builtins(self)))  # msgspec refuses a path that is not UTF-8

    def absolute(self) -> Settings:
        """Settings that mean the same from any working directory."""
        return self.with_paths(lambda path: str(Path(path).absolute()))

    def with_paths(self, change: Callable[[str], str]) -> Settings:
        return msgspec.structs.replace(
            self,
            data=tuple(source.with_paths(change) for source in self.data),
            unlabelled=tuple(map(change, self.unlabelled)),
            teacher=self.teacher and change(self.teacher),
            from_=self.from_ and change(self.from_),
            weights=self.weights if self.weights in ("pretrained", "random") else change(self.weights),
        )


def upgraded(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a run or a study has stored, with what earlier releases did where they had no setting yet."""
    network = {"attention_window": 0, "detail": "shallow", "tree_gate": 0}
    return {"groups": "none", "normalisation": "imagenet", **network, **stored}


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With names such as `hsnet.level` in place of the sections."""
    nested = {name: value for name, value in settings.items() if isinstance(value, dict)}
    inner = {f"{name}.{key}": value for name, section in nested.items() for key, value in section.items()}
    return {name: value for name, value in settings.items() if name not in nested} | inner


def build_settings(
    config: str | Path | None,
    changes: Mapping[str, Any],
    taxonomy: str | None = None,
    stored: Mapping[str, Any] | None = None,
) -> Settings:
    """Start from a config file or a recipe, if any, and apply `changes`, whose keys may be dotted.

    `taxonomy` is for every data set, wherever they were named. `stored` are the settings of a run that is
    resumed, which hold wherever nothing is given.
    """
    values: dict[str, Any] = {}
    where = ""
    if config is not None:
        path = file_or_builtin(config, "recipes")
        content, where = read_yaml(path), f" (in {path} or the arguments)"
        if not isinstance(content, dict):
            raise InputError(f"{path} must hold one `setting: value` on each line.")
        of_a_run = {"pace", "checkpoint_minutes"} <= content.keys()  # a run's config.yaml, which is repeated as it was
        _merge(values, upgraded(content) if of_a_run and "data" not in changes else content)
    changes = {key: value for key, value in changes.items() if value is not None}
    if changes.keys() & {"steps", "minutes"}:  # a new length replaces the old one
        for key in ("steps", "minutes", "pace"):
            values.pop(key, None)
    if changes.keys() & {"data", "minutes", "folds"} and "data" in values:  # these were fitted to the old data and time
        for key in ("views", "most_images", "val_images", "fold_steps"):
            values.pop(key, None)
    if "data" in changes and "data" in values:  # and these were read off the old data
        for key in ("sparse", "propagate"):
            values.pop(key, None)
    if "frozen" in changes and "data" in values and _is_true(changes["frozen"]) != _is_true(values.get("frozen")):
        for key in ("backbone_lr", "views", "crop", "zoom", "batch_size"):  # and these to the other way of training
            values.pop(key, None)
    if "method" in changes and "data" in values:  # and this to the old method
        values.pop("tree_gate", None)
    _merge(values, changes)
    if _is_true(values.get("frozen")) is False and "data" in values and values.get("backbone_lr") == "0.0":
        del values["backbone_lr"]  # a frozen run of version 1 recorded this, and its `frozen` has been edited
    if stored:
        lengths = ("steps", "minutes", "pace") if values.keys() & {"steps", "minutes"} else ()
        given, values = values, {}
        _merge(values, {key: value for key, value in stored.items() if key not in lengths})
        _merge(values, given)
    if isinstance(values.get("unlabelled"), str):
        values["unlabelled"] = [values["unlabelled"]]
    if isinstance(values.get("method"), str):
        values["method"] = [name.strip() for name in values["method"].split(",")]
    try:
        settings = msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(_explain(str(error), values, where)) from None
    sources = (msgspec.structs.replace(source, taxonomy=taxonomy or source.taxonomy) for source in settings.data)
    return msgspec.structs.replace(settings, data=tuple(sources)).with_paths(os.path.expanduser)


def _is_true(value: object) -> bool | None:
    return None if value is None else str(value).lower() in ("true", "1")


def _merge(values: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        head, _, rest = key.replace("-", "_").partition(".")
        if rest or isinstance(value, Mapping):
            section = values[head] = values[head] if isinstance(values.get(head), dict) else {}
            _merge(section, {rest: value} if rest else value)
        elif not isinstance(value, Null):
            values[head] = _plain(value)


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if not isinstance(item, Null)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value.item() if hasattr(value, "item") else value


def _explain(error: str, values: Any, where: str) -> str:
    cause, _, place = error.partition(" - at `$.")
    name = re.sub(r"\[.*|`", "", place)
    kind: Any = Settings
    for part in filter(None, name.split(".")):
        values, kind = values[part], {f.encode_name: f.type for f in msgspec.structs.fields(kind)}[part]
    if unknown := re.search(r"unknown field `(.*)`", cause):
        known = getattr(kind, "__struct_encode_fields__", Source.__struct_fields__)
        return f"There is no setting {'.'.join(filter(None, [name, unknown[1]]))!r}{where}. {hint(unknown[1], known)}"
    if not name:
        return cause + where
    if choices := re.search(r"Literal\[(.*?)\]", str(kind)):
        cause = f"{cause}; choices: {choices[1]}"
    return f"The setting `{name}` can't be {values!r}{where}: {cause.replace('`', '')}."
