"""Models of every format version open, and answer as they did. Never regenerate these files."""

from pathlib import Path

import numpy as np
import pytest
from builders import blocks, photo

import taxoseg
from taxoseg.card import FORMAT_VERSION

STORED = sorted(Path(__file__).with_name("stored").glob("*.safetensors"))
EXPORTS = sorted(Path(__file__).with_name("stored").glob("*.onnx"))


def test_the_current_format_has_a_stored_model():
    for kind in (STORED, EXPORTS):
        assert any(path.name.startswith(f"v{FORMAT_VERSION}-") for path in kind)


@pytest.mark.parametrize("path", STORED + EXPORTS, ids=lambda path: path.name)
def test_a_stored_model_answers_as_it_did(path):
    scene = taxoseg.load(path)(photo(blocks(7)))
    assert list(scene.taxonomy) == ["road", "car", "sky", "pavement", "bus"]
    assert np.abs(scene.confidence - np.load(path.with_suffix(".npy"))).mean() < 0.01
    assert (scene.labels == blocks(7)).mean() > 0.8
    assert (scene.back_off(1e-4) != scene.labels).any()
