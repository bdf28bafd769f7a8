import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import binary_erosion
from torch.nn import functional as F
from torchmetrics.functional.classification import multiclass_jaccard_index

from taxoseg.common.run_lengths import RunLengths
from taxoseg.evaluation.boundary import boundary_overlaps
from taxoseg.evaluation.metrics import Confusion
from taxoseg.inference.upsample import argmax_resized, axis, resize_maps
from taxoseg.taxonomy.tree import Taxonomy

TREE = Taxonomy({"g": None, "a": "g", "b": "g", "c": None, "d": None})  # a, b, c, d, then g
SIDES = st.integers(1, 40)


def scores_of(truth, predicted):
    confusion = Confusion(TREE)
    confusion.add(np.array(truth), np.array(predicted))
    return confusion.scores()


@given(st.integers(0, 1000), st.integers(2, 4))
def test_scores_agree_with_torchmetrics(seed, used):
    rng = np.random.default_rng(seed)
    truth, predicted = rng.integers(-1, used, (9, 11)), rng.integers(0, used, (9, 11))
    scores = scores_of(truth, predicted)
    for level, table in zip(scores["levels"], ([0, 0, 1, 2, -1], [0, 1, 2, 3, -1])):
        pair = (torch.tensor(table)[torch.tensor(x)] for x in (predicted, truth))
        assert level["miou"] == pytest.approx(multiclass_jaccard_index(*pair, 4, ignore_index=-1).item(), abs=1e-6)


@given(st.integers(0, 1000), st.integers(1, 60), st.floats(0, 1))
def test_paired_runs_spell_out_both_masks(seed, length, busy):
    masks = (np.random.default_rng(seed).random((2, length)) < busy).cumsum(1) % 3
    *values, lengths = RunLengths.of(masks[0]).paired(RunLengths.of(masks[1]))
    assert np.array_equal(np.repeat(values, lengths, axis=1), masks)


def test_a_coarse_label_is_scored_only_where_it_is_known():
    scores = scores_of([0, 4, 4, 2], [0, 1, 2, 2])
    assert scores["iou"] == {"a": 1, "c": 1}
    assert scores["levels"][0]["iou"] == {"g": 2 / 3, "c": 1 / 2}
    assert scores["cross_group_error"] == 0.25


def test_a_coarse_or_missing_answer_is_wrong_where_more_is_asked():
    scores = scores_of([0, 0, 2, 2], [0, 4, 2, -1])
    assert scores["iou"] == {"a": 0.5, "c": 0.5}
    assert scores["levels"][0]["iou"] == {"g": 1, "c": 0.5}


@given(SIDES, SIDES, SIDES, SIDES, st.integers(1, 6))
def test_the_sparse_argmax_equals_resizing_everything(h, w, height, width, classes):
    logits = np.random.default_rng(h).normal(size=(h, w, classes)).astype(np.float32).cumsum(1)
    full = F.interpolate(torch.tensor(logits).permute(2, 0, 1)[None], (height, width), mode="bilinear")[0].numpy()
    assert np.allclose(resize_maps(logits, (height, width)), full.transpose(1, 2, 0), atol=1e-3)
    chosen = np.take_along_axis(
        full, argmax_resized(logits, *map(axis, logits.shape, (height, width), strict=False))[None].astype(int), 0
    )[0]
    assert np.allclose(chosen, full.max(0), atol=1e-3)


@given(st.integers(0, 1000))
def test_area_errors_are_those_of_counting_each_image(seed):
    images, confusion = np.random.default_rng(seed).integers(-1, 5, (3, 2, 6, 7)), Confusion(TREE)
    for truth, predicted in images:
        confusion.add(truth, predicted)
    errors, (truth, predicted) = confusion.area_errors(), images.swapaxes(0, 1)
    for name, members, known in (
        ("g", [0, 1, 4], truth >= 0),
        ("a", [0], (truth >= 0) & (truth < 4)),
        ("c", [2], truth >= 0),
    ):
        true, given = ((np.isin(nodes, members) & known).sum((1, 2)) for nodes in (truth, predicted))
        wanted = {"bias": given.sum() / true.sum() - 1, "typical": np.abs(given - true).sum() / true.sum()}
        assert errors[name] == pytest.approx(wanted)


def test_errors_of_area_cancel_in_the_bias_but_not_in_the_typical_error():
    confusion = Confusion(TREE)
    confusion.add(np.array([0, 0, 2, 2]), np.array([0, 0, 0, 3]))
    confusion.add(np.array([0, 0, 2, 2]), np.array([0, 2, 2, 2]))
    even = {"bias": 0, "typical": 0.5}
    assert confusion.area_errors() == {"g": even, "a": even, "c": {"bias": -0.25, "typical": 0.75}}


@given(st.integers(0, 1000), st.integers(1, 200), st.integers(1, 200))
def test_boundary_overlaps_are_those_of_eroding_each_mask(seed, height, width):
    rng, reach = np.random.default_rng(seed), max(round(0.02 * np.hypot(height, width)), 1)
    blobs = rng.normal(size=(*rng.integers(1, 6, 2), 6))
    truth, predicted = (
        resize_maps(blobs + rng.normal(0, 0.4, blobs.shape), (height, width)).argmax(2) - 1 for _ in "ab"
    )

    def band(mask):
        return mask & ~binary_erosion(mask, np.ones((3, 3)), reach)

    bands = [(band(truth == leaf), band((predicted == leaf) & (truth >= 0) & (truth < 4))) for leaf in range(4)]
    expected = [[(a & b).sum() for a, b in bands], [(a | b).sum() for a, b in bands]]
    assert boundary_overlaps(RunLengths.of(truth), RunLengths.of(predicted), 4).tolist() == expected
