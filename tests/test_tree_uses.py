"""Coarse labels, several data sets, back-off, suggested trees and fine-tuning."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from builders import QUICK, TAXONOMY, add_pair, batch_of, blocks, blocks_set, objective_for, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import taxoseg
from taxoseg import InputError
from taxoseg.data.source import Source
from taxoseg.evaluation.calibration import THRESHOLDS, Points, _Image
from taxoseg.experiments.suggest import affinity, group_classes
from taxoseg.inference.backoff import Ladder, threshold_for
from taxoseg.inference.metadata import Calibration
from taxoseg.inference.odds import is_interpolated
from taxoseg.inference.scene import Scene
from taxoseg.inference.upsample import axis, resize_maps, softmax
from taxoseg.taxonomy.file import read_taxonomy
from taxoseg.taxonomy.tree import Taxonomy
from taxoseg.training.planning.sources import open_sources
from taxoseg.training.settings import Settings

COARSE = "classes: [flat, vehicle, sky]\nlabels: {0: flat, 1: vehicle, 2: sky, 3: flat, 4: vehicle, 255: ignore}"
DEEP = Taxonomy({"A": None, "B": "A", "a": "B", "b": "B", "c": "A", "d": None})


def coarse_set(root, taxonomy=COARSE):
    return blocks_set(root, [("skipped", 0), ("also", 0), ("too", 0), ("train", 20), ("val", 2)], taxonomy)


@pytest.mark.parametrize("method", ["flat", "hsnet", "dependency", "tree"])
def test_every_method_learns_groups_from_coarse_labels_alone(tmp_path, method):
    tree = TAXONOMY.partition("labels")[0] + COARSE.partition("\n")[2]
    scores = taxoseg.train(coarse_set(tmp_path / "d", tree), tmp_path / "run", **{**QUICK, "steps": 60}, method=method)
    assert scores["levels"][0]["miou"] > 0.7
    assert sum(node["pixels"] for node in scores["tree"] if node["level"] == 2) == 0


def test_a_small_fine_set_is_not_drowned_by_a_large_coarse_one(tmp_path):
    fine = blocks_set(tmp_path / "fine", [("train", 1), ("val", 2)])
    settings = {**QUICK, "steps": 150, "batch_size": 4}
    taxoseg.train([coarse_set(tmp_path / "coarse"), fine], tmp_path / "run", **settings)
    assert taxoseg.load(tmp_path / "run").taxonomy == read_taxonomy(fine / "taxonomy.yaml")
    assert taxoseg.evaluate(tmp_path / "run", fine)["miou"] > 0.7


def test_trees_that_disagree_are_refused_by_name(data, tmp_path):
    other = coarse_set(tmp_path / "other", TAXONOMY.replace("[car, bus]", "[car]\n  bus:"))
    with pytest.raises(InputError, match=r"disagree about 'bus'.*under 'vehicle'.*at the top"):
        taxoseg.train([data, other], tmp_path / "run", **QUICK)


def test_one_sets_validation_images_are_not_trained_on_through_another(data, tmp_path):
    other = blocks_set(tmp_path / "other", [("val", 1), ("train", 9)], COARSE)  # its first four validate `data`
    assert list(map(len, open_sources(Settings(data=(Source(str(data)), Source(str(other)))), None, None).train)) == [
        11,
        5,
    ]


@given(st.integers(0, 1000), st.tuples(*[st.integers(1, 40)] * 4), st.floats(0.3, 0.99))
def test_a_scene_answers_as_full_size_probabilities_would(seed, sides, threshold):
    rng, shape = np.random.default_rng(seed), sides[2:]
    logits = rng.normal(size=(*sides[:2], 4)).astype(np.float32).cumsum(0).cumsum(1) * rng.choice([0.3, 30])
    metadata = SimpleNamespace(calibration=Calibration(1.5, 1, (threshold,), (0,)))
    scene = Scene(DEEP, metadata, logits, tuple(map(axis, logits.shape, shape, strict=False)), 1.5, np.zeros(shape))
    p = softmax(resize_maps(logits, shape) / 1.5)
    assert np.allclose(scene.confidence, p.max(2), atol=1e-3)
    of_nodes, nodes = np.dstack([p @ DEEP.members().T, np.ones(shape)]), rng.integers(-1, 6, shape)
    odds = np.dstack([p.max(2), of_nodes[..., 4:]]).transpose(2, 0, 1)
    assert np.array_equal(scene.back_off(0.05), Ladder(DEEP).climb(p.argmax(2), odds, threshold))
    assert np.allclose(scene.probability(nodes), np.take_along_axis(of_nodes, nodes[..., None], 2)[..., 0], atol=1e-3)
    assert np.allclose(scene.probability(scene.at_level(1, summed=True)), of_nodes[..., [3, 4]].max(2), atol=1e-3)


@given(st.integers(0, 1000), st.tuples(*[st.integers(1, 9)] * 2), st.sampled_from([0.1, 0.3, 1, 3, 30]))
def test_with_many_classes_the_labels_are_exact_and_the_probabilities_close(seed, grid, steepness):
    tree = Taxonomy({f"group {g}": None for g in range(5)} | {f"class {c}": f"group {c % 5}" for c in range(40)})
    rng, shape = np.random.default_rng(seed), (5 * grid[0] + 2, 6 * grid[1] - 1)
    logits = (rng.normal(size=(*grid, 40)).cumsum(0).cumsum(1) / 2 * steepness + rng.normal(0, 3, 40)).astype("f4")
    metadata = SimpleNamespace(calibration=Calibration(1.5, 1, (0.6,), (0,)))
    scene = Scene(tree, metadata, logits, tuple(map(axis, grid, shape)), 1.5, np.zeros(shape))
    assert is_interpolated(logits, *map(axis, grid, shape))
    p, nodes = softmax(resize_maps(logits, shape) / 1.5), rng.integers(-1, 45, shape)
    of_nodes = np.dstack([p @ tree.members().T, np.ones(shape)])

    def exact(nodes):
        return np.take_along_axis(of_nodes, nodes[..., None], 2)[..., 0]

    assert np.allclose(exact(scene.labels), p.max(2), atol=1e-5)
    assert np.allclose(scene.confidence, p.max(2), atol=0.005)
    assert np.allclose(scene.probability(nodes), exact(nodes), atol=0.005)
    assert np.allclose(exact(scene.at_level(1, summed=True)), of_nodes[..., 40:45].max(2), atol=0.01)
    answers, both = scene.back_off(0.05), scene.back_off_with_probability(0.05)
    assert np.array_equal(both[0], answers) and np.allclose(both[1], 255 * exact(answers), atol=2)
    assert exact(answers).min() > 0.595 and np.array_equal(answers[p.max(2) > 0.605], p.argmax(2)[p.max(2) > 0.605])


@given(st.integers(0, 1000), st.integers(0, len(THRESHOLDS) - 1))
def test_back_off_and_its_curves_equal_a_loop(seed, place):
    rng, threshold = np.random.default_rng(seed), THRESHOLDS[place]
    p, truth = softmax(rng.normal(0, 4, (30, 4))), rng.integers(4, size=30)
    members, expected = DEEP.members(), []
    for row in p:
        reached = [node for node in DEEP.paths[row.argmax()] if row[members[node]].sum() >= threshold]
        expected.append(reached[-1] if reached else -1)
    odds = np.vstack([p.max(1), members[4:] @ p.T, np.ones(30)])
    assert Ladder(DEEP).climb(p.argmax(1), odds, threshold).tolist() == expected
    errors, information, leaves, answered, *rejection = Points(DEEP, 1)._curves(p, truth)[:, place]
    kept = p.max(1) >= threshold
    assert rejection == [(kept & (p.argmax(1) != truth)).sum(), kept.sum()]
    given = [(node, true) for node, true in zip(expected, truth) if node >= 0]
    assert (errors, answered) == (sum(node not in DEEP.paths[true] for node, true in given), len(given))
    assert leaves == sum(node < 4 for node, _ in given)
    assert information == pytest.approx(sum(1 - np.log(members[node].sum()) / np.log(4) for node, _ in given))


def overconfident(seed, images):
    """A model whose logits are twice what they should be, on images of very different difficulty."""
    rng, points = np.random.default_rng(seed), Points(DEEP, images)
    for digest in range(images):
        logits = rng.normal(0, rng.uniform(1, 4), (300, 6)).astype(np.float32) @ DEEP.members()  # siblings go together
        points._fine.append(_Image(digest, digest, 2 * logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)))
    return points


def test_calibration_finds_the_temperature_and_keeps_the_promise_on_new_images():
    calibration = overconfident(0, 100).calibrate()
    assert calibration.temperature == pytest.approx(2, rel=0.08)
    report = overconfident(1, 400).report(calibration, calibration.temperature)
    assert report["calibration_error"] < 0.02
    for promise in report["backoff"][:3]:
        assert promise["promised"]
        assert promise["max_error"] / 3 < promise["error"] <= promise["max_error"]


def test_fewer_images_call_for_a_higher_threshold():
    few, many = (Calibration(1, n, (0, 0.5, 0.9, 2), (0.2, 0.045, 0.01, 0)) for n in (50, 5000))
    assert (threshold_for(few, 0.05), threshold_for(many, 0.05)) == (0.9, 0.5)


def test_predict_backs_off_and_says_when_it_cannot_promise(run, data, tmp_path, capsys):
    (mask, *_) = taxoseg.predict(run, data / "images" / "val", tmp_path / "out", max_error=0.0005)
    assert "this model had 4. So it keeps a wide margin" in capsys.readouterr().err
    names = json.loads((tmp_path / "out" / "classes.json").read_text())
    answers = {names[str(value)] for value in np.unique(Image.open(mask))}
    assert {"unknown", "road"} <= answers
    assert answers & {"flat", "vehicle"}
    with pytest.raises(InputError, match="between 0 and 1"):
        taxoseg.predict(run, data / "images", tmp_path / "other", max_error=5)


def test_classes_that_look_alike_are_suggested_as_a_group(tmp_path):
    for i in range(12):  # 0 looks like 5, and 1 like 6
        labels = np.array([0, 1, 2, 3, 5, 6], np.uint8)[blocks(i, classes=6)]
        add_pair(tmp_path / "data", f"{i}", labels, i)
    taxoseg.train(tmp_path / "data", tmp_path / "run", **{**QUICK, "steps": 60, "batch_size": 4})
    tree = taxoseg.suggest(tmp_path / "run", tmp_path / "data", out=tmp_path / "tree.yaml")
    assert None is not tree.parents["0"] == tree.parents["5"] != tree.parents["1"] == tree.parents["6"]
    scores = taxoseg.train(tmp_path / "data", tmp_path / "b", **QUICK, taxonomy=tmp_path / "tree.yaml", method="tree")
    assert len(scores["levels"]) == 2


def test_many_classes_get_two_levels_of_groups():
    rng = np.random.default_rng(0)
    features = sum(np.repeat(rng.normal(0, size, (n, 64)), 48 // n, 0) for n, size in ((6, 3), (16, 1), (48, 0.1)))
    paths = group_classes([f"{i:02d}" for i in range(48)], np.ones(48), affinity(features @ features.T, features))
    assert max(map(len, paths)) == 3
    assert all(len({int(path[-1]) // 8 for path in paths if path[0] == top[0]}) == 1 for top in paths)


@pytest.mark.parametrize("method", ["flat", "dependency"])
@pytest.mark.parametrize("head", ["light", "psp"])
def test_fine_tuning_starts_from_the_old_probabilities(data, tmp_path, method, head):
    settings = {**QUICK, "model": f"test_resnet/{head}", "method": method, "steps": 20, "dependency.graph": "ones"}
    taxoseg.train(data, tmp_path / "old", **settings)
    finer = "classes: {sky: , flat: [road, pavement], vehicle: {car: [van, taxi], bus: }}\n"
    finer += "labels: {0: sky, 1: van, 2: taxi, 3: bus, 4: road, 255: pavement}"
    start = {"from": tmp_path / "old", "model": None, "dependency.graph": "ones"}
    new = objective_for(blocks_set(tmp_path / "new", taxonomy=finer), **start)[0].network.eval()
    old = objective_for(data, **start)[0].network.eval()
    with torch.no_grad():
        road, car, sky, pavement, bus = old(batch_of().pixels).logits.softmax(1).unbind(1)
        expected = torch.stack([sky, car / 2, car / 2, bus, road, pavement], 1)
        assert torch.allclose(new(batch_of().pixels).logits.softmax(1), expected, atol=1e-4)


def test_fine_tuning_keeps_shared_classes_beside_a_new_one(run, data, tmp_path):
    changed = write(tmp_path / "t.yaml", TAXONOMY.replace("bus", "tram"))
    scores = taxoseg.train(data, tmp_path / "run", from_=run, taxonomy=changed, steps=3)
    assert min(scores["iou"][name] for name in ("road", "sky")) > 0.4
    assert taxoseg.train(data, tmp_path / "same", from_=run, steps=1, lr=1e-9)["miou"] > 0.75
    with pytest.raises(InputError, match="leave the model out"):
        taxoseg.train(data, tmp_path / "other", from_=run, model="resnet18/psp")


def test_fine_tuning_keeps_the_graph_that_the_weights_were_trained_with(data, tmp_path):
    taxoseg.train(data, tmp_path / "old", **QUICK, method="dependency")
    few = blocks_set(tmp_path / "few", [("a", 0), ("b", 0), ("c", 0), ("train", 2), ("val", 1)])
    taxoseg.train(few, tmp_path / "new", from_=tmp_path / "old", steps=1)
    assert np.array_equal(*(taxoseg.load(tmp_path / name).engine.graph for name in ("old", "new")))
