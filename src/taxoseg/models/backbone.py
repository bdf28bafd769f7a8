"""Any timm model as a source of feature maps."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from timm.models import load_state_dict
from torch import Tensor, nn

from taxoseg.common.errors import InputError, hint
from taxoseg.models.layers import resize
from taxoseg.models.transformer import Transformer, check_windows, is_plain_transformer

_PROBE = (96, 128)
_MOST_RESAMPLED = 8


class Backbone(nn.Module):
    """Gives a few maps, called feature maps: the first from the middle of the model, the last from its end.

    Attributes:
        channels, strides: of each feature map.
        multiple: what the sides of an image must be a multiple of.
        fixed: the one input size that the model takes, if it can't take any.
    """

    def __init__(
        self, name: str, bands: int, output_stride: int, weights: Path | None = None, attention_window: int = 0
    ) -> None:
        super().__init__()
        check_backbone(name)
        if attention_window:
            check_windows(name)
        options: dict[str, Any] = {"in_chans": bands}
        if weights:
            options |= {
                "pretrained": True,
                "pretrained_cfg_overlay": {"file": str(weights), "custom_load": False},
            }
        try:
            with _quiet_about_leftovers():
                self.model: Any = (
                    Transformer(name, attention_window, options)
                    if is_plain_transformer(name)
                    else _pyramid(name, output_stride, options)
                )
            if weights:
                _check_loaded(self.model, weights)
        except (RuntimeError, SafetensorError, KeyError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{name} can't be built{f' from {weights}' if weights else ''}: {cause}") from None
        info = self.model.feature_info
        self.is_transformer = len(set(info.reduction())) == 1
        self.feature_maps = [i for i, stride in enumerate(info.reduction()) if stride >= min(8, max(info.reduction()))]
        self.channels: list[int] = [info.channels()[i] for i in self.feature_maps]
        self.strides: list[int] = [info.reduction()[i] for i in self.feature_maps]
        self.multiple = math.lcm(*self.strides)
        self.fixed: tuple[int, int] | None = None
        try:
            with torch.no_grad():
                self.eval()(torch.zeros(1, bands, *(side // self.multiple * self.multiple or side for side in _PROBE)))
        except AssertionError, RuntimeError, ValueError:
            self.fixed = tuple(timm.get_pretrained_cfg(name).input_size[1:])  # type: ignore[union-attr,assignment]
        self.train()

    def forward(self, image: Tensor) -> list[Tensor]:
        """(B, bands, H, W), normalised, to (B, channels, H / stride, W / stride) for each feature map."""
        height, width = image.shape[-2:]
        maps = self.model(resize(image, self.fixed) if self.fixed else image)
        maps = [maps[i] for i in self.feature_maps]
        if getattr(self.model, "output_fmt", "") == "NHWC":
            maps = [x.permute(0, 3, 1, 2) for x in maps]
        return [resize(x, (height // stride, width // stride)) for x, stride in zip(maps, self.strides)]

    def middle(self) -> nn.Module:
        """The module whose output is the first feature map: stage 2 of a ResNet."""
        name = self.model.feature_info.module_name()[self.feature_maps[0]]
        modules = dict(self.model.named_modules())
        found = modules.get(name, modules.get(name.replace(".", "_")))
        if found is None or self.is_transformer or getattr(self.model, "output_fmt", "") == "NHWC":
            raise InputError("`hsnet.bottleneck` needs a convolutional backbone with stages, such as resnet50.")
        return found


def check_backbone(name: str) -> None:
    family, _, tag = name.partition(".")
    if ":" in name or not timm.is_model(family):
        raise InputError(f"timm has no backbone {name!r}. {hint(family, timm.list_models())}")
    if tag and name not in (tagged := timm.list_models(f"{family}.*", include_tags=True)):
        raise InputError(f"timm has no weights called {name!r}. {hint(name, tagged or [family])}")


def _check_loaded(model: nn.Module, weights: Path) -> None:
    """timm loads whatever fits of a file and returns no account of the rest, so look for the parameters in the file.

    timm may rename and reshape a tensor, which keeps its largest value. It resamples only a few, such as the stem.
    """
    in_file = {x.max().item() for x in load_state_dict(str(weights)).values() if isinstance(x, Tensor) and x.numel()}
    if sum(p.max().item() not in in_file for p in model.parameters()) > _MOST_RESAMPLED:
        raise RuntimeError("the file holds another model's weights.")


@contextmanager
def _quiet_about_leftovers() -> Iterator[None]:
    """A file usually holds a classifier that a backbone has no use for, and timm would warn of it."""

    def wanted(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith("Unexpected keys")

    logger = logging.getLogger("timm.models._builder")
    logger.addFilter(wanted)
    try:
        yield
    finally:
        logger.removeFilter(wanted)


def _pyramid(name: str, output_stride: int, options: dict[str, Any]) -> Any:
    """A model with stages, dilated if it can be. timm has no way to ask which options a model takes."""
    for extra in ({"output_stride": output_stride}, {"strict_img_size": False}):
        with suppress(TypeError, AssertionError):
            return timm.create_model(name, features_only=True, **extra, **options)
    return timm.create_model(name, features_only=True, **options)
