"""Generated data in the official layout, scored by us and by cityscapesscripts."""

import copy

import numpy as np
import pytest
from builders import QUICK, photo, save
from PIL import Image

import taxoseg
from taxoseg import InputError


def scene(rng):
    ids = np.full((64, 128), 7, np.uint8)
    instances = ids.astype(np.uint16)
    for number in range(60):
        label, y, x = int(rng.integers(34)), rng.integers(60), rng.integers(120)
        box = np.s_[y : y + rng.integers(6, 24), x : x + rng.integers(6, 40)]
        ids[box] = label
        instances[box] = label * 1000 + number if label >= 24 and number % 5 else label  # some are crowds
    return ids, instances


@pytest.fixture(scope="module")
def cityscapes(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("cityscapes"), np.random.default_rng(0)
    for split, city in (("train", "aachen"), ("val", "lindau"), ("val", "munster"), ("test", "berlin")):
        for i in range(3):
            ids, instances = scene(rng)
            stem = f"{split}/{city}/{city}_{i:06d}_000019"
            save(root / "leftImg8bit" / f"{stem}_leftImg8bit.png", photo(ids))
            for kind, array in (("labelIds", ids), ("instanceIds", instances), ("color", photo(ids))):
                save(root / "gtFine" / f"{stem}_gtFine_{kind}.png", array * (split != "test"))
    return root


def assert_official(scores, root, predictions, monkeypatch):
    monkeypatch.setattr(np, "in1d", lambda a, b, **options: np.isin(a, b, **options).ravel(), raising=False)
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as scripts

    args = copy.copy(scripts.args)
    args.quiet, args.JSONOutput, args.predictionPath, args.predictionWalk = True, False, str(predictions), None
    args.exportFile = str(predictions.parent / "official.json")
    truths = sorted(map(str, root.glob("gtFine/val/*/*_labelIds.png")))
    official = scripts.evaluateImgLists([scripts.getPrediction(args, truth) for truth in truths], truths, args)
    for ours, key in (
        (scores["miou"], "averageScoreClasses"),
        (scores["levels"][0]["miou"], "averageScoreCategories"),
        (scores["iiou"], "averageScoreInstClasses"),
        (scores["category_iiou"], "averageScoreInstCategories"),
        (scores["iou"], "classScores"),
        (scores["levels"][0]["iou"], "categoryScores"),
    ):
        theirs = official[key]
        theirs = {k: v for k, v in theirs.items() if not np.isnan(v)} if isinstance(theirs, dict) else theirs
        assert ours == pytest.approx(theirs, abs=1e-6), key


def test_another_tools_masks_score_as_on_the_benchmark(cityscapes, tmp_path, monkeypatch):
    rng = np.random.default_rng(1)
    for path in cityscapes.glob("gtFine/val/*/*_labelIds.png"):
        other = scene(rng)[0]
        guess = np.where(other % 3 == 0, other, np.roll(Image.open(path), 2, axis=1))
        save(tmp_path / "p" / path.name.replace("gtFine_labelIds", "pred"), guess)
    scores = taxoseg.score(tmp_path / "p", cityscapes)
    assert 0.1 < scores["iiou"] < 0.9
    assert_official(scores, cityscapes, tmp_path / "p", monkeypatch)


def test_eval_and_a_submission_score_as_on_the_benchmark(cityscapes, tmp_path, monkeypatch):
    scores = taxoseg.train(cityscapes, tmp_path / "run", **{**QUICK, "steps": 30})
    taxoseg.predict(tmp_path / "run", cityscapes / "leftImg8bit" / "val", tmp_path / "out", submission=True)
    assert Image.open(tmp_path / "out" / "submission" / "lindau_000000_000019_leftImg8bit.png").mode == "L"
    assert_official(scores, cityscapes, tmp_path / "out" / "submission", monkeypatch)


def test_the_unlabelled_test_split_is_not_offered(cityscapes):
    summary = taxoseg.inspect(cityscapes)
    assert (summary["layout"], summary["splits"]) == ("Cityscapes", {"train": {"images": 3}, "val": {"images": 6}})


def test_a_submission_needs_the_right_classes(run, data, tmp_path):
    with pytest.raises(InputError, match="19 classes"):
        taxoseg.predict(run, data / "images", tmp_path, submission=True)
