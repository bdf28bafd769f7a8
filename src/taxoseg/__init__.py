"""Scene parsing that knows how classes relate."""

import os

# Before the hub's client and ONNX Runtime, which read these once, are imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from taxoseg.api import ablate, clear_cache, demo, evaluate, export, inspect, load, predict, score, suggest, train
from taxoseg.errors import InputError, RunError

__all__ = [
    "InputError",
    "RunError",
    "ablate",
    "clear_cache",
    "demo",
    "evaluate",
    "export",
    "inspect",
    "load",
    "predict",
    "score",
    "suggest",
    "train",
]
