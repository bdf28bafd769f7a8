"""Choose at what size, and in what detail, the network sees the images."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from taxoseg.common.console import say
from taxoseg.data.example import Example
from taxoseg.inference.metadata import CUSTOM_HEAD
from taxoseg.models.transformer import is_plain_transformer
from taxoseg.runtime.hardware import Hardware
from taxoseg.training.planning.presets import preset_for
from taxoseg.training.planning.thickness import thinnest_class
from taxoseg.training.settings import Settings

LARGEST_TIMED = 924
"""The size up to which a timed run may enlarge the images."""

_THIN = 3.5  # pixels, as the network sees them: logits at a stride of 4 can't follow anything thinner
_VISIBLE = 2.5  # pixels, which is enough for logits at every pixel
_MOST_FINE_CLASSES = 32  # Logits at every pixel take too much memory for more.


def usual_size(
    settings: Settings, examples: Sequence[Example], transformer: bool, hardware: Hardware
) -> int | Literal["native"]:
    """The side of a square with as many pixels as the network should see of each image."""
    if any(example.sample.part for example in examples):
        return "native"
    side = _usual_side(examples)
    if transformer:
        return transformer_size(side, 560 if hardware.is_cpu else 896)
    preset = preset_for(settings.model)
    return round(min(max(preset.enlarge * side, 128), preset.largest_size or (512 if hardware.is_cpu else 1448)))


def transformer_size(side: float, largest: int) -> int:
    """A transformer's patches are coarse, so it gains from a larger image."""
    return round(min(max(4 / 3 * side, min(3 * side, 336), 128), largest))


def usual_window(transformer: bool) -> tuple[int, int]:
    return (576, 576) if transformer else (2048, 2048)


def _usual_side(examples: Sequence[Example]) -> float:
    return float(np.median([math.sqrt(math.prod(example.image.shape)) for example in examples]))


def with_detail(settings: Settings, examples: Sequence[Example], hardware: Hardware) -> Settings:
    """Choose the detail branch and, if the usual size would lose a thin class, a larger size and windows."""
    preset = preset_for(settings.model)
    light, transformer = preset.head == "light", preset.head != CUSTOM_HEAD and is_plain_transformer(preset.backbone)
    settings = _for_thin_classes(settings, examples, light, transformer, hardware)
    return settings.filled(detail="deep" if light and transformer else "shallow")


def _for_thin_classes(
    settings: Settings, examples: Sequence[Example], light: bool, transformer: bool, hardware: Hardware
) -> Settings:
    usual, side = usual_size(settings, examples, transformer, hardware), _usual_side(examples)
    size = settings.size or usual
    hurried = isinstance(size, int) and isinstance(usual, int) and size < usual  # The user has asked for speed.
    settled = settings.size and (settings.detail or not light or hurried)
    if settled or settings.sparse or not (thinnest := thinnest_class(examples)):
        return settings
    scale = 1 if size == "native" else size / side
    if thinnest.pixels * scale >= _THIN:
        return settings
    changes = []
    if light and not settings.detail and len(examples[0].taxonomy) <= _MOST_FINE_CLASSES:
        settings = settings.filled(detail="fine")
        changes.append("The network gets a branch that answers at every pixel.")
    wanted = min((_VISIBLE if settings.detail == "fine" else _THIN) / thinnest.pixels, 1)
    if wanted > scale and not settings.size:
        size = "native" if wanted > 0.8 else round(wanted * side)
        settings = settings.filled(window=usual_window(transformer))
        kept = "their own size" if size == "native" else f"{wanted:.0%} of their sides"
        changes.append(f"Images keep {kept}, and large ones are cut into windows.")
    if not changes:
        return settings
    say(f"{thinnest.name!r} is only about {thinnest.pixels:.1f} pixels thick, and would be lost. {' '.join(changes)}")
    return settings.filled(size=size)
