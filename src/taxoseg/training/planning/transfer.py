"""Start from a trained model, whose classes may be other, finer or coarser than the new ones."""

from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from taxoseg.common.console import say
from taxoseg.common.errors import InputError
from taxoseg.inference.metadata import ModelMetadata
from taxoseg.models.network import Network
from taxoseg.taxonomy.tree import VOID, Taxonomy
from taxoseg.training.planning.presets import preset_for
from taxoseg.training.settings import Settings


class Parent(NamedTuple):
    network: Network
    metadata: ModelMetadata


def inherit(settings: Settings, metadata: ModelMetadata) -> Settings:
    """Take the parent's architecture and preprocessing, wherever the settings leave them open."""
    spec = metadata.architecture
    model = f"{spec.backbone}/{spec.head}"
    asked = preset_for(settings.model or model)
    if (asked.backbone.partition(".")[0], asked.head) != (spec.backbone.partition(".")[0], spec.head) or (
        settings.width not in (None, spec.width)
    ):
        raise InputError(f"{settings.from_} is a {model} of width {spec.width}. With --from, leave the model out.")
    if settings.detail not in (None, spec.detail):
        raise InputError(f"{settings.from_} has the detail branch {spec.detail!r}. With --from, leave `detail` out.")
    if spec.bottleneck and not (settings.uses("hsnet") and settings.hsnet.bottleneck):
        raise InputError(f"{settings.from_} has HSNet's bottleneck. Add `--method hsnet --set hsnet.bottleneck=true`.")
    if spec.reasoning:
        shape = msgspec.structs.asdict(spec.reasoning)
        settings = msgspec.structs.replace(settings, dependency=msgspec.structs.replace(settings.dependency, **shape))
    return settings.filled(
        model=model,
        width=spec.width,
        output_stride=spec.output_stride,
        attention_window=spec.attention_window,
        detail=spec.detail,
        size=metadata.preprocessing.size or "native",
        window=metadata.preprocessing.window,
        method=("dependency",) if spec.reasoning else None,
    )


def ancestry(old: Taxonomy, new: Taxonomy) -> np.ndarray:
    """(new classes, old classes) weights: what each new class starts from. A row of zeros is a stranger.

    A class is itself; or part of the old class that it now lies under; or the old group that it replaces.
    """
    weights = np.zeros((len(new), len(old)), np.float32)
    members = old.members()
    for leaf, node in enumerate(new.into(old)[: len(new)]):
        if node != VOID and (node < len(old) or old[node] == new[leaf]):
            weights[leaf] = members[node] / members[node].sum()
    return weights


@torch.no_grad()
def transfer(parent: Parent, network: Network, taxonomy: Taxonomy) -> None:
    """Copy every weight, moving those that belong to a class to that class's new place."""
    classes = torch.from_numpy(ancestry(parent.metadata.taxonomy.open(), taxonomy))
    groups = torch.block_diag(classes, torch.ones(1, 1))  # DependencyNet's, with the background
    spec = parent.metadata.architecture.reasoning
    channels = torch.kron(groups, torch.eye(spec.channels)) if spec else groups
    old, new = parent.network.state_dict(), network.state_dict()
    scorers = [name for name, module in network.named_modules() if module in network.scorers()]
    mixers = (".conv", "classify.classify") if spec and spec.classifier == "dense" else ".conv"
    for name, tensor in new.items():
        if name not in old:
            continue
        if name.endswith(".graph"):  # the weights were trained under the old graph, so only new classes get new edges
            known = groups.any(1)
            tensor.copy_(torch.where(known[:, None] & known, groups @ old[name] @ groups.T, tensor))
            continue
        value, layer = old[name], name.rpartition(".")[0]
        grouped = name.startswith("classify.") and spec and not spec.plain and tensor.ndim > 0
        if grouped and tensor.ndim == 4 and layer.endswith(mixers) and ".intra." not in layer:
            # Copies of a group share out its outgoing weights, so that their sum is as it was.
            value = torch.einsum("oikl,ni->onkl", value, channels / channels.sum(0).clamp(min=1e-6))
        if layer in scorers:
            value = _rows(value, tensor, classes)
        elif grouped:
            value = _rows(value, tensor, groups if layer.endswith(("masks", "presence")) else channels)
        if value.shape == tensor.shape:
            tensor.copy_(value)
    # Classes that split one old class share out its probability, and one that merges several sums theirs.
    merged, siblings = (classes > 0).sum(1), classes @ (classes == 1).sum(0).float()
    new[f"{scorers[0]}.bias"] += (merged.clamp(min=1) / siblings.clamp(min=1)).log()
    count = int(classes.any(1).sum())
    say(f"Starting from a model that knows {count} of the {len(taxonomy)} classes, or what they were part of.")


def _rows(old: Tensor, fresh: Tensor, weights: Tensor) -> Tensor:
    mixed = torch.tensordot(weights, old, dims=1)
    return torch.where(weights.any(1).view(-1, *[1] * (old.ndim - 1)), mixed, fresh)
