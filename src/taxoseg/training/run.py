"""One run, from settings to a stored and scored model."""

from contextlib import closing
from pathlib import Path

import torch
from msgspec.structs import replace

from taxoseg.config import Settings
from taxoseg.console import duration, say
from taxoseg.metrics import Scores
from taxoseg.nn.backbone import check_backbone
from taxoseg.nn.engine import TorchEngine
from taxoseg.nn.hardware import choose_hardware
from taxoseg.training.budget import Budget
from taxoseg.training.clock import Clock
from taxoseg.training.defaults import backbone_and_head
from taxoseg.training.features import compute_features
from taxoseg.training.finish import finish
from taxoseg.training.folder import REPORT_FILE, Log
from taxoseg.training.loader import Loader
from taxoseg.training.loop import fit
from taxoseg.training.method import Setup
from taxoseg.training.objective import Objective
from taxoseg.training.optimiser import Optimiser
from taxoseg.training.prepare import Prepared, prepare
from taxoseg.training.sources import TrainingData, open_sources
from taxoseg.training.store import Store
from taxoseg.training.views import View
from taxoseg.training.watch import Watch


def run(settings: Settings, out: Path, started: float) -> Scores:
    """`started` is the `time.monotonic()` from which `minutes` counts."""
    hardware = choose_hardware(settings.device, settings.precision)
    check_backbone(backbone_and_head(settings.model)[0])
    budget = Budget(settings.minutes, started)
    data = open_sources(settings.data, settings.most_images or budget.most_images, budget.share_for_reading())
    with torch.random.fork_rng([hardware.device] if hardware.device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        prepared = prepare(settings, data, hardware, budget)
        objective = hardware.place(Objective(Setup(data.as_labelled(), prepared.network, prepared.settings), hardware))
        with closing(Log(out, started)) as log:
            with closing(Store(out, settings.cache_gb * 1e9)) as store:
                settings = _train(prepared, objective, data, store, budget, log)
            scores = finish(prepared._replace(settings=settings), objective, data, out, budget.scoring)
            log(step=settings.steps or 0, miou=scores["miou"])
    say(f"Took {settings.steps:,} steps in {duration(budget.elapsed)}. Open {out / REPORT_FILE} to see it work.")
    return scores


def _train(
    prepared: Prepared, objective: Objective, data: TrainingData, store: Store, budget: Budget, log: Log
) -> Settings:
    """Train the network in place. The settings come back with what the clock decided."""
    (settings, network, card), hardware = prepared, objective.hardware
    if settings.frozen:
        views = compute_features(data.train, TorchEngine(network, card, hardware), store, settings, budget)
        settings = replace(settings, views=sum(map(len, views)))
        if (seen := len({view.example for own in views for view in own})) < len(data.everything):
            say(f"This run has room for {seen:,} of the {len(data.everything):,} training images.")
    else:
        views = [[View(example) for example in examples] for examples in data.train]
    loader = Loader(views, store, card, settings, hardware, network.backbone.strides if settings.frozen else ())
    clock = Clock(settings.steps, settings.pace, budget.training)
    watch = Watch(network, card, hardware, bool(settings.frozen), data.val, budget.watched(settings), log)
    fit(objective, Optimiser(objective, settings, hardware), loader, clock, log, watch.after)
    watch.check(clock.total)
    return replace(settings, minutes=None, steps=clock.total, pace=tuple(clock.pace) or None)
