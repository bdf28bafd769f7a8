"""Scene parsing that knows how classes relate."""

import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # before the hub's client, which reads it once, is imported

from taxoseg.api import ablate, demo, evaluate, inspect, load, predict, score, suggest, train
from taxoseg.errors import InputError

__all__ = ["InputError", "ablate", "demo", "evaluate", "inspect", "load", "predict", "score", "suggest", "train"]
