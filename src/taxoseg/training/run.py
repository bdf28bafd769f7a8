"""One run, from settings to a stored and scored model."""

from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import msgspec
import torch
from msgspec.structs import replace

from taxoseg.card import MODEL_FILE, Card, Tree
from taxoseg.config import Settings
from taxoseg.console import duration, say, track, warn
from taxoseg.data.bands import measure_bands
from taxoseg.data.graphs import Contacts, shuffle_graph
from taxoseg.files import write_json, write_text, write_yaml
from taxoseg.infer.evaluation import score_model
from taxoseg.infer.model import Model
from taxoseg.metrics import Scores
from taxoseg.nn.backbone import check_backbone
from taxoseg.nn.dependency import GraphConv
from taxoseg.nn.engine import TorchEngine
from taxoseg.nn.hardware import Hardware, choose_hardware
from taxoseg.nn.network import Network
from taxoseg.nn.pretrained import find_weights
from taxoseg.nn.store import save_model
from taxoseg.parallel import ahead
from taxoseg.training import defaults
from taxoseg.training.budget import Budget, seconds_for
from taxoseg.training.clock import Clock
from taxoseg.training.features import compute_features
from taxoseg.training.folder import CONFIG_FILE, HELD_OUT_FILE, METRICS_FILE, Log
from taxoseg.training.loader import Loader
from taxoseg.training.loop import fit
from taxoseg.training.method import Setup
from taxoseg.training.objective import Objective
from taxoseg.training.optimiser import Optimiser
from taxoseg.training.sampling import varied_order
from taxoseg.training.sources import TrainingData, absolute, open_sources
from taxoseg.training.store import Store
from taxoseg.training.views import View


def run(settings: Settings, out: Path, started: float) -> Scores:
    """`started` is the `time.monotonic()` from which `minutes` counts."""
    hardware = choose_hardware(settings.device, settings.precision)
    check_backbone(defaults.backbone_and_head(settings.model)[0])
    budget = Budget(settings.minutes, started)
    data = open_sources(settings.data, settings.most_images, budget.checking)
    with torch.random.fork_rng([hardware.device] if hardware.device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        settings, network, card = build(settings, data, hardware)
        settings, card = _plan(settings, data, network, card, hardware, budget)
        log = Log(out, started)
        settings = _train(settings, data, network, card, hardware, budget, out, log)

    made = {key: getattr(settings, key) for key in ("method", "frozen", "steps", "seed")}
    card = replace(
        card,
        training={**made, "hardware": str(hardware), **{p: version(p) for p in ("taxoseg", "torch", "timm")}},
    )
    save_model(out / MODEL_FILE, network, card)
    resolved = replace(settings, data=tuple(map(absolute, settings.data)), most_images=data.most_images)
    write_yaml(out / CONFIG_FILE, msgspec.json.decode(msgspec.json.encode(resolved)))
    (out / HELD_OUT_FILE).unlink(missing_ok=True)
    if data.held_out:
        write_text(out / HELD_OUT_FILE, "".join(f"{example.sample.name}\n" for example in data.val))

    model = Model(TorchEngine(network, card, hardware))
    scores = score_model(model, varied_order(data.val, 0), deadline=budget.scoring)
    if scores["images"] < len(data.val):
        warn(
            f"There was time to score {scores['images']:,} of {len(data.val):,} validation images. `taxoseg eval` scores all."
        )
    write_json(out / METRICS_FILE, scores)
    log(step=settings.steps, miou=scores["miou"])
    say(f"Took {settings.steps:,} steps in {duration(budget.elapsed)}. The model is in {out / MODEL_FILE}.")
    return scores


def build(settings: Settings, data: TrainingData, hardware: Hardware) -> tuple[Settings, Network, Card]:
    """The untrained network, with its card."""
    settings = defaults.before_building(settings, data.taxonomy, hardware)
    spec = defaults.architecture(settings, data.taxonomy)
    bands = measure_bands(data.everything)
    network = Network(spec, len(data.taxonomy), bands, find_weights(spec.backbone, settings.weights))
    network.backbone.requires_grad_(not settings.frozen)
    convs = [module for module in network.modules() if isinstance(module, GraphConv)]
    if convs and settings.dependency.graph != "ones":
        masks = track(ahead(lambda e: e.labels(), data.everything), "Finding what touches", len(data.everything))
        graph = Contacts(masks, len(data.taxonomy)).graph(settings.dependency.graph)
        for conv in convs:
            conv.graph.copy_(
                torch.from_numpy(shuffle_graph(graph, settings.seed) if settings.dependency.shuffle_graph else graph)
            )
    sized = settings.filled(size=defaults.usual_size(data.everything, network, hardware))
    card = Card(
        Tree.of(data.taxonomy),
        replace(spec, width=network.width),
        bands,
        defaults.framing(sized, network),
        data.held_out,
    )
    return settings, network, card


def _plan(
    settings: Settings, data: TrainingData, network: Network, card: Card, hardware: Hardware, budget: Budget
) -> tuple[Settings, Card]:
    """Settle the size and the length, and say what is about to happen."""
    images, size = len(data.everything), card.framing.size
    if settings.minutes:
        model, example = Model(TorchEngine(network, card, hardware)), data.val[0]
        seconds = seconds_for(lambda: model.parse(example.pixels(card.bands)))
        if settings.frozen and not settings.size and size:
            factor, seconds = budget.choose_scale(seconds, images, len(data.val))
            size = round(size * factor)
        budget.reserve_scoring(seconds, len(data.val))
    settings = defaults.after_building(settings.filled(size=size), data.everything, network, hardware)

    backbone = "frozen, and its features are computed once" if settings.frozen else "trained too"
    say(f"Model: {settings.model} with {', '.join(settings.method or ())}, on {hardware}. The backbone is {backbone}.")
    if size:
        say(f"Images are scaled to about {size}x{size} pixels, in their own shape. `--size` changes that.")
    if not settings.minutes and not settings.steps:
        settings = settings.filled(steps=defaults.usual_steps(settings, images, hardware))
        say(f"Length: {settings.steps:,} steps, chosen for {images:,} images. `--minutes` or `--steps` changes that.")
    return settings, replace(card, framing=defaults.framing(settings, network))


def _train(
    settings: Settings,
    data: TrainingData,
    network: Network,
    card: Card,
    hardware: Hardware,
    budget: Budget,
    out: Path,
    log: Log,
) -> Settings:
    """Train the network in place. The settings come back with what the clock decided."""
    objective = hardware.place(Objective(Setup(data.taxonomy, network, settings), hardware))
    with closing(Store(out, settings.cache_gb * 1e9)) as store:
        if settings.frozen:
            views = compute_features(data.train, TorchEngine(network, card, hardware), store, settings, budget)
            settings = replace(settings, views=sum(map(len, views)))
            if (seen := sum(map(len, views))) < len(data.everything):
                say(f"This run is long enough for {seen:,} of the {len(data.everything):,} training images.")
        else:
            views = [[View(example) for example in examples] for examples in data.train]
        loader = Loader(views, store, card, settings, hardware, network.backbone.strides if settings.frozen else ())
        clock = Clock(settings.steps, settings.pace, budget.training)
        fit(objective, Optimiser(objective, settings, hardware), loader, clock, log)
    return replace(settings, minutes=None, steps=clock.total, pace=tuple(clock.pace) or None)
