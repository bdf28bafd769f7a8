"""Resolve the settings into a plan, once: open the data, build the untrained network, and make every open choice."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from taxoseg.common.console import say, track
from taxoseg.common.errors import InputError
from taxoseg.common.threads import ahead
from taxoseg.data.bands import measure_bands
from taxoseg.experiments.variants.dependency import shuffle_graph
from taxoseg.inference.metadata import ModelMetadata, Provenance, Tree, model_file
from taxoseg.inference.model import Model
from taxoseg.methods.dependency import GraphConv, class_graph
from taxoseg.models.backbone import check_backbone
from taxoseg.models.engine import TorchEngine
from taxoseg.models.network import Network
from taxoseg.models.pretrained import find_weights
from taxoseg.models.storage import load_model
from taxoseg.runtime.hardware import Hardware
from taxoseg.taxonomy.tree import VOID
from taxoseg.training.batches.sampling import varied_order
from taxoseg.training.plan import Plan
from taxoseg.training.planning import defaults
from taxoseg.training.planning.budget import Budget, seconds_for
from taxoseg.training.planning.presets import preset_for
from taxoseg.training.planning.size import LARGEST_TIMED, usual_size, with_detail
from taxoseg.training.planning.sources import TrainingData, open_sources
from taxoseg.training.planning.transfer import Parent, inherit, transfer
from taxoseg.training.settings import Settings
from taxoseg.training.sparse.marks import only_marks


class Prepared(NamedTuple):
    plan: Plan
    network: Network
    metadata: ModelMetadata
    data: TrainingData


def prepare(
    settings: Settings, hardware: Hardware, budget: Budget, world_size: int = 1, module: torch.nn.Module | None = None
) -> Prepared:
    """Given its own resolved settings, and no deadlines, it builds the same again."""
    if module is None:
        check_backbone(preset_for(settings.model).backbone)
    parent = Parent(*load_model(model_file(Path(settings.from_)))) if settings.from_ else None
    seen = parent.metadata.provenance if parent else Provenance()
    if module is not None and settings.propagate:
        raise InputError("`propagate` needs a backbone's features, which a module of your own doesn't give.")
    settings = settings if module is None else replace(settings, propagate=False)
    data = open_sources(settings, settings.most_images or budget.most_images, budget.share_for_reading(), seen)
    settings = replace(settings, most_images=data.labelled.most_images, sparse=data.sparse, propagate=data.propagate)
    torch.manual_seed(settings.seed)
    settings = settings if module is None else defaults.for_custom_module(settings)
    settings = inherit(settings, parent.metadata) if parent else settings
    either_way = settings.frozen is None and defaults.works_frozen(settings)
    settings = defaults.before_building(settings, data.taxonomy, hardware)
    settings = with_detail(settings, data.everything, hardware)
    spec = defaults.architecture(settings, data.taxonomy)
    bands = parent.metadata.bands if parent else measure_bands(data.everything)
    if not parent and not bands.raw and module is None:
        expected = defaults.photo_bands(settings)
        bands = replace(bands, mean=expected.mean, std=expected.std)
    weights = find_weights(spec.backbone, settings.weights) if not parent and module is None else None
    network = Network(spec, len(data.taxonomy), bands, weights, module)
    settings = _set_graph(network, settings, data, budget.share_for_reading())
    if parent:
        transfer(parent, network, data.taxonomy)

    size = settings.size or usual_size(settings, data.everything, network.backbone.is_transformer, hardware)
    preprocessing = defaults.preprocessing(settings, size, network, data.everything)
    provenance = data.provenance(settings.groups, seen)
    metadata = ModelMetadata(
        Tree.of(data.taxonomy), replace(spec, width=network.width), bands, preprocessing, provenance
    )
    if budget.scoring:
        model, example = Model(TorchEngine(network, metadata, hardware)), data.val[0]
        seconds = seconds_for(lambda: model.parse_example(example))
        if either_way and not settings.frozen:  # A GPU must do no worse than a CPU, which freezes and enlarges.
            if not (factor := budget.fine_tuning_scale(seconds / world_size)):
                settings = replace(settings, frozen=True)
            elif not settings.size and isinstance(size, int):
                size = max(min(round(size * factor), LARGEST_TIMED), size)
        passes = 0 if data.folds and settings.frozen else len(data.val)  # folds are scored on the stored features
        if settings.frozen and not settings.size and isinstance(size, int):
            images = round(len(data.everything) * (1.2 if data.sparse else 1))  # so that no mark is left out
            factor, seconds = budget.choose_scale(seconds, images, passes)
            size = min(round(size * factor), max(LARGEST_TIMED, size))
        budget.reserve_scoring(seconds, len(data.val), passes)
    if module is None:  # A user may have frozen parts of theirs.
        network.backbone.requires_grad_(not settings.frozen)
    preprocessing = defaults.preprocessing(settings, size, network, data.everything)
    settings = defaults.after_building(settings.filled(size=size), preprocessing, data.everything, network, hardware)
    batch_size = settings.batch_size or defaults.usual_batch_size(settings, hardware)
    if batch_size < world_size * settings.accumulate:
        raise InputError(
            f"A batch of {batch_size} can't be shared among {world_size} processes in {settings.accumulate} "
            "passes each. The batch size is that of all together: raise it."
        )
    where = f"{world_size} x {hardware}" if world_size > 1 else hardware

    backbone = "frozen, and its features are computed once" if settings.frozen else "trained too"
    about = f"Model: {settings.model} with {', '.join([*(settings.method or ()), *settings.losses])}, on {where}."
    say(about if network.custom else f"{about} The backbone is {backbone}.")
    if size != "native":
        say(f"Images are scaled to about {size}x{size} pixels, in their own shape. `--size` changes that.")
    if not settings.minutes and not settings.steps:
        settings = settings.filled(steps=defaults.usual_steps(settings, len(data.everything), batch_size, hardware))
        say(f"Length: {settings.steps:,} steps, chosen for the data. `--minutes` or `--steps` changes that.")
    long = settings.patience or (settings.steps or 0) >= 10_000 or (settings.minutes or 0) >= 60
    validations = settings.validations or (20 if long else 5)
    val_images = 0 if data.folds else budget.images_to_validate(settings, validations, batch_size, len(data.val))
    if data.sparse and only_marks(data.val) and not settings.patience:  # which would choose nothing
        val_images = 0
    plan = Plan.of(settings.filled(batch_size=batch_size, validations=validations, val_images=val_images))
    return Prepared(plan, network, replace(metadata, preprocessing=preprocessing), data)


def _set_graph(network: Network, settings: Settings, data: TrainingData, deadline: float | None) -> Settings:
    """Count which classes touch. If time runs out first, the settings come back with the number of masks read."""
    convs = [module for module in network.modules() if isinstance(module, GraphConv)]
    if not convs or settings.dependency.graph == "ones":
        return settings
    examples = varied_order(data.everything, 0)[: settings.dependency.graph_masks]

    def masks_in_time() -> Iterator[np.ndarray]:
        nonlocal settings
        masks = track(ahead(lambda example: example.labels(), examples), "Finding what touches", len(examples))
        for done, labels in enumerate(masks, 1):
            yield labels
            if deadline and time.monotonic() > deadline and done < len(examples):
                say(f"There was time to take the graph from {done:,} of {len(examples):,} masks.")
                settings = replace(settings, dependency=replace(settings.dependency, graph_masks=done))
                return

    graph = class_graph(masks_in_time(), data.taxonomy, VOID, settings.dependency.graph)
    for conv in convs:
        conv.graph.copy_(shuffle_graph(graph, settings.seed) if settings.dependency.shuffle_graph else graph)
    return settings
