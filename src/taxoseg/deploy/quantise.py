"""Quantise an export to int8, and measure what that costs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from msgspec.structs import replace

from taxoseg.card import Card
from taxoseg.config import Source
from taxoseg.console import track
from taxoseg.data.dataset import open_dataset
from taxoseg.data.example import Example
from taxoseg.data.layouts import list_samples
from taxoseg.data.splits import shuffled, with_validation
from taxoseg.images import resize
from taxoseg.infer.evaluation import Evaluation
from taxoseg.infer.exported import SCALED, ExportedEngine
from taxoseg.infer.model import Model

_IMAGES = 64
_SIDE = 512  # of the part of each that is used, at most


class CalibrationData(NamedTuple):
    train: list[Example]
    val: list[Example]


def calibration_data(model: Model, source: Source) -> CalibrationData:
    listing = list_samples(source)
    splits = with_validation(listing.splits).splits
    chosen = {"train": shuffled(splits["train"])[:_IMAGES], "val": splits["val"]}
    found = open_dataset(source, listing, chosen, fallback=model.taxonomy).accept().in_terms_of(model.taxonomy).splits
    return CalibrationData(found["train"], found["val"])


def rescored(
    exact: onnx.ModelProto, rounded: onnx.ModelProto, val: Sequence[Example], name: Path
) -> tuple[Card, dict[str, Any]]:
    """The card with confidence and back-off calibrated for the rounded model, and both models' scores."""
    before, after = (Evaluation(Model(ExportedEngine(model, name, "cpu")), val) for model in (exact, rounded))
    miou, was = (evaluation.tally.scores()["miou"] or 0 for evaluation in (after, before))
    card = replace(after.model.card, calibration=after.points.calibrate())
    return card, {"miou": miou, "miou_before": was, "cost": was - miou, "images": len(val)}


def _crops(card: Card, examples: Sequence[Example]) -> Iterator[dict[str, np.ndarray]]:
    rng, side = np.random.default_rng(0), card.framing.snap(_SIDE)
    for example in track(examples, "Calibrating", len(examples)):
        pixels = resize(example.pixels(card.bands), example.scaled_shape(card.framing))
        top, left = (rng.integers(max(length - side, 0) + 1) for length in pixels.shape[:2])
        yield {SCALED: np.ascontiguousarray(pixels[top : top + side, left : left + side])}


def quantised(network: onnx.ModelProto, card: Card, examples: Sequence[Example]) -> onnx.ModelProto:
    raise NotImplementedError
