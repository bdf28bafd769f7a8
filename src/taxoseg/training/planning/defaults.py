"""Settle every setting that the user left open, from the model, the data and the hardware."""

import math
import re
import statistics
from collections.abc import Sequence

import msgspec
import numpy as np
import timm

from taxoseg.common.errors import InputError
from taxoseg.data.example import Example
from taxoseg.data.pixels.images import Bands
from taxoseg.inference.metadata import Architecture, Gate, Preprocessing, Reasoning
from taxoseg.methods.dependency import default_channels
from taxoseg.methods.gate import POWER, top_groups
from taxoseg.models.network import Network
from taxoseg.runtime.hardware import Hardware
from taxoseg.taxonomy.tree import Taxonomy
from taxoseg.training.planning.presets import preset_for
from taxoseg.training.planning.size import usual_window
from taxoseg.training.settings import Settings

# A mirrored left arm is a right arm. Face and body parts are often called l_eye or rightShoe.
_SIDED = re.compile(r"(?<![a-z])([Ll]eft|[Rr]ight)(?![a-z])|LEFT|RIGHT|^[lrLR][_ -]|[_ -][lrLR]$")


def for_custom_module(settings: Settings) -> Settings:
    """Nothing is known of its layers, so all get one rate, with the optimiser that suits most networks."""
    if settings.tree_gate:
        raise InputError("`tree_gate` can't be put into a module of your own. Use `taxoseg.methods.SiblingGate` in it.")
    settings = settings.filled(optimiser="adamw", backbone_lr=1.0, tree_gate=0)
    return settings if settings.optimiser == "sgd" else settings.filled(lr=1e-3)


def works_frozen(settings: Settings) -> bool:
    """Whether the backbone's features are good enough as they are."""
    preset = preset_for(settings.model)
    pretrained_for_it = "dinov2" in preset.backbone or "dinov3" in preset.backbone
    return pretrained_for_it and preset.head == "light" and settings.weights != "random"


def before_building(settings: Settings, taxonomy: Taxonomy, hardware: Hardware) -> Settings:
    preset = preset_for(settings.model)
    backbone, head = preset.backbone, preset.head
    settings = settings.filled(
        model="default",
        width=preset.width,
        method=("flat",),
        flip=not any(map(_SIDED.search, taxonomy)),
        output_stride=32 if head == "light" else 16 if hardware.is_cpu else 8,
        attention_window=15 if "dinov2" in backbone else 0,
        frozen=hardware.is_cpu and works_frozen(settings),
    )
    settings = settings.filled(tree_gate=POWER if settings.uses("tree") else None)
    for method in ("hsnet", "tree"):
        if settings.uses(method) and taxonomy.depth == 1:
            raise InputError(
                f"The method {method} learns from groups of classes, and this data has none. "
                "Group the classes in taxonomy.yaml, or use --method flat."
            )
    if settings.uses("hsnet") and settings.hsnet.level >= taxonomy.depth:
        raise InputError(f"`hsnet.level` must lie above the classes: from 1 to {taxonomy.depth - 1} for this tree.")
    if settings.uses("hsnet") and settings.hsnet.bottleneck and settings.frozen:
        raise InputError("`hsnet.bottleneck` lies inside the backbone, which is frozen. Add `--set frozen=false`.")
    dependency = settings.dependency
    if settings.uses("dependency") and not dependency.channels:
        dependency = msgspec.structs.replace(dependency, channels=default_channels(len(taxonomy)))
    return msgspec.structs.replace(settings, dependency=dependency)


def architecture(settings: Settings, taxonomy: Taxonomy) -> Architecture:
    preset, d = preset_for(settings.model), settings.dependency
    squeezed = settings.uses("hsnet") and settings.hsnet.bottleneck
    groups = top_groups(taxonomy.shuffled(settings.seed) if settings.shuffle_tree else taxonomy)
    return Architecture(
        preset.backbone,
        preset.head,
        width=settings.width or 0,
        output_stride=settings.output_stride or 32,
        bottleneck=len(taxonomy.cut(settings.hsnet.level)) if squeezed else 0,
        reasoning=Reasoning(
            d.channels or 0, d.gwconvs, d.intra, d.presence, d.residual, d.plain, d.classifier, d.pooling
        )
        if settings.uses("dependency")
        else None,
        attention_window=settings.attention_window or 0,
        detail=settings.detail or "shallow",
        gate=Gate(groups, settings.tree_gate) if settings.tree_gate else None,
    )


def photo_bands(settings: Settings) -> Bands:
    """The mean and deviation that the backbone's weights expect of a photo."""
    config = timm.get_pretrained_cfg(preset_for(settings.model).backbone)
    if settings.normalisation == "imagenet" or config is None or len(config.mean) != 3:
        return Bands()
    mean, std = (tuple(round(255 * value, 4) for value in values) for values in (config.mean, config.std))
    return Bands(mean, std)


def preprocessing(settings: Settings, size: int | str, network: Network, examples: Sequence[Example]) -> Preprocessing:
    native = size == "native"
    return Preprocessing(
        size=0 if native else int(size),
        window=settings.window
        or network.backbone.fixed
        or (usual_window(network.backbone.is_transformer) if native else None),
        multiple=network.backbone.multiple,
        tta_zooms=settings.tta_zooms,
        mirror=bool(settings.flip),
        usual=statistics.median_low((math.prod(e.image.shape), e.image.shape) for e in examples)[1],
    )


def after_building(
    settings: Settings, frame: Preprocessing, examples: Sequence[Example], network: Network, hardware: Hardware
) -> Settings:
    given_lr = settings.lr
    shape = np.median([frame.shape_of(example) for example in examples], axis=0)
    if settings.frozen:  # the maps already hold their context, so many small crops teach more than a few large
        crop = np.minimum(shape, 160 if network.detail else 512)
        settings = settings.filled(zoom=(0.8, 1.25))
    else:
        crop = np.minimum(np.maximum(0.75 * shape, np.minimum(shape, 128)), 320 if hardware.is_cpu else 768)
        settings = settings.filled(zoom=(0.75, 1.5))
    settings = _rates(settings.filled(optimiser="muon"), network)
    if settings.from_ and not given_lr and settings.lr:  # gently, so that what was learnt stays
        settings = msgspec.structs.replace(settings, lr=round(settings.lr / 3, 8))
    tall, wide = settings.crop or network.backbone.fixed or crop
    return msgspec.structs.replace(settings, crop=(frame.snap(tall), frame.snap(wide))).filled(
        width=network.width or None,
        window=frame.window,
        jitter=0.25,
        rare_share=0.3 if not settings.sparse else 0.5 if settings.propagate else 1.0,
        layer_decay=1.0,
        weight_decay=0.05,
        loss_stride=min(network.stride, 4),
    )


def _rates(settings: Settings, network: Network) -> Settings:
    if settings.optimiser == "sgd":
        return settings.filled(lr=0.01, backbone_lr=1.0, weight_decay=5e-4)
    settings = settings.filled(lr=6e-3)
    if settings.weights == "random":
        return settings.filled(backbone_lr=0.3)
    if (preset := preset_for(settings.model)).backbone_lr:
        return settings.filled(backbone_lr=preset.backbone_lr)
    if network.backbone.is_transformer:
        return settings.filled(backbone_lr=0.004, layer_decay=0.85)
    # A step moves weights by about the rate, whatever their size, and timm's `a1` ResNets have large ones.
    tag = getattr(timm.get_pretrained_cfg(preset.backbone), "tag", None) or ""
    normed = any(hasattr(module, "running_mean") for module in network.backbone.modules())
    return settings.filled(backbone_lr=0.5 if tag.startswith("a1") else 0.1 if normed else 0.02)


def usual_batch_size(settings: Settings, hardware: Hardware) -> int:
    return 8 if hardware.is_cpu and not settings.frozen else 16


def usual_steps(settings: Settings, images: int, batch_size: int, hardware: Hardware) -> int:
    if settings.frozen:
        return min(max(8 * images, 300), 6000)
    epochs, least, most = (20, 100, 2000) if hardware.is_cpu else (80, 500, 40_000)
    return min(max(epochs * images // batch_size, least), most)
