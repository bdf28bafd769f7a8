"""taxoseg's own training step and prediction, as works to time. They are built as `train` and `predict` build them."""

import itertools
import tempfile
import time
from pathlib import Path

import taxoseg
from taxoseg.config import build_settings
from taxoseg.console import silenced
from taxoseg.nn.hardware import choose_hardware
from taxoseg.team import ALONE
from taxoseg.training.budget import Budget
from taxoseg.training.loader import Loader
from taxoseg.training.method import Setup
from taxoseg.training.objective import Objective
from taxoseg.training.optimiser import Optimiser
from taxoseg.training.prepare import prepare
from taxoseg.training.step import Gradients
from taxoseg.training.store import Store
from taxoseg.training.views import View


def step(data, changes, repeats, reading=False):
    """With `reading`, each step cuts and augments a new batch. Otherwise one batch stays on the device."""
    settings = build_settings(None, {"data": [{"path": str(data)}], **changes})
    hardware = choose_hardware(settings.device, settings.precision)
    with silenced(True):
        settings, network, card, found = prepare(settings, hardware, Budget(None, time.monotonic()))
    objective = hardware.place(Objective(Setup(found.as_labelled(), network, settings), hardware))
    optimiser, gradients = Optimiser(objective, settings, hardware), Gradients(objective, settings, ALONE)
    store = Store(Path(tempfile.gettempdir()), settings.memory_gb * 1e9, settings.cache_gb * 1e9)
    batches = Loader([list(map(View, found.everything))], store, card, settings, hardware).batches()
    batches = batches if reading else itertools.repeat(next(batches))

    def work():
        for number in range(repeats):
            gradients(next(batches), number)
            optimiser.step(0.999)

    return work


def predict(run, device, images, out):
    model = taxoseg.load(run, device)
    return lambda: taxoseg.predict(model, images, out)
