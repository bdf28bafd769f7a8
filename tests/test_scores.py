"""Scores that hold on new images: groups, held-out draws, intervals and folds."""

import json
import shutil

import numpy as np
import pytest
from builders import FROZEN, QUICK, TREE, add_pair, assert_same_weights, blocks, photo, read, save, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import taxoseg
from taxoseg import InputError
from taxoseg.data.groups import find_groups
from taxoseg.data.source import Source
from taxoseg.data.splits import divide, into_folds
from taxoseg.evaluation.bootstrap import miou_interval
from taxoseg.evaluation.metrics import Confusion
from taxoseg.inference.backoff import threshold_for
from taxoseg.inference.metadata import Calibration
from taxoseg.report.tables import about_split
from taxoseg.training.batches.loader import Loader
from taxoseg.training.planning.sources import open_sources
from taxoseg.training.settings import Settings
from taxoseg.training.validation import Validator


def scene(seed, shape=(48, 64)):
    """Labels that no other seed's resemble."""
    grid = np.random.default_rng(seed).integers(5, size=(shape[0] // 8, shape[1] // 8), dtype=np.uint8)
    return grid.repeat(8, 0).repeat(8, 1)


def named_set(root, names):
    for i, name in enumerate(names):
        add_pair(root, name, scene(i), i)
    return root


def names_of(examples):
    return {example.sample.name for example in examples}


def group_sizes(root, how="auto"):
    return sorted(np.unique(list(find_groups(read(root).splits["train"], how).sources.values()), return_counts=True)[1])


@pytest.mark.parametrize(
    "pattern", ["tile {group}/part_{i}", "patient{group:03d}_slice_{i}", "{word}/{i}", "{word}_{i:04d}", "v{group}-{i}"]
)
def test_images_that_share_a_folder_or_a_name_stay_on_one_side(tmp_path, pattern):
    words = ["ash", "birch", "cedar", "elm", "fir", "oak"]
    families = [{pattern.format(group=g, word=word, i=i) for i in range(4)} for g, word in enumerate(words)]
    division = divide(read(named_set(tmp_path, sorted(set().union(*families)))).splits, "auto")
    assert names_of(division.val) in families
    assert len(division.train) == 20


@pytest.mark.parametrize("pattern", ["IMG_{i:04d}", "{i}", "2024-05-01 12.00.{i:02d}", "photo ({i})"])
def test_unrelated_photos_are_not_grouped_by_their_numbers(tmp_path, pattern):
    assert group_sizes(named_set(tmp_path, [pattern.format(i=i) for i in range(30)])) == [1] * 30


def test_folders_that_sort_images_by_class_are_not_groups(tmp_path):
    for i in range(16):
        add_pair(tmp_path, f"{'abcd'[i % 4]}/{i}", (scene(i) > 2).astype(np.uint8) * (1 + i % 4), i)
    assert group_sizes(tmp_path) == [1] * 16


def test_augmented_copies_are_found_whatever_their_names(tmp_path):
    changes = (np.asarray, np.fliplr, np.rot90, lambda labels: labels.repeat(2, 0).repeat(2, 1))
    names = iter(np.random.default_rng(0).permutation(32))
    for seed in range(8):
        for change in changes:
            add_pair(tmp_path, f"{(name := next(names))}", np.ascontiguousarray(change(scene(seed))), name)
    assert group_sizes(tmp_path) == [4] * 8


def test_runs_of_neighbouring_frames_are_held_out_together(tmp_path):
    panorama = scene(0, (48, 400))
    for i in range(120):
        add_pair(tmp_path, f"frame_{i}", np.ascontiguousarray(panorama[:, 2 * i : 2 * i + 64]), i)
    splits = read(tmp_path).splits
    held = {how: sorted(int(name[6:]) for name in names_of(divide(splits, how).val)) for how in ("auto", "none")}
    assert set(np.diff(held["auto"])) == {1}
    assert np.diff(held["none"]).max() > 1


def test_the_user_can_say_what_is_related(tmp_path):
    named_set(tmp_path, [f"{i % 2}/shot{i}_of_{'xyz'[i % 3]}" for i in range(12)])
    assert group_sizes(tmp_path, "none") == [1] * 12
    assert group_sizes(tmp_path, "folder") == [6, 6]
    assert group_sizes(tmp_path, r"of_(\w)") == [4, 4, 4]
    for how, cause in (("nothing", "matches no image"), ("(", "regular expression"), ("shot", "one group")):
        with pytest.raises(InputError, match=cause):
            divide(read(tmp_path).splits, how)


def test_an_image_in_two_splits_is_not_trained_on(tmp_path):
    named_set(tmp_path, [f"train/{i}" for i in range(12)] + ["val/a", "test/b"])
    for kind in ("images", "masks"):
        shutil.copy(tmp_path / kind / "train" / "0.png", tmp_path / kind / "val" / "copy.png")
        Image.open(tmp_path / kind / "train" / "1.png").save(tmp_path / kind / "test" / "saved again.tif")
    data = open_sources(Settings(data=(Source(str(tmp_path)),)), None, None)
    assert names_of(data.left_out) == {"0", "1"}
    assert len(data.everything) == 10


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory):
    root = tmp_path_factory.mktemp("unsplit")
    data = named_set(root / "data", [f"{i}" for i in range(20)])
    return data, root / "run", taxoseg.train(data, root / "run", **QUICK)


def test_a_model_is_never_scored_on_its_training_images_unasked(unsplit, tmp_path):
    data, run, metrics = unsplit
    assert len((run / "held-out.txt").read_text().splitlines()) == metrics["images"] == 2
    assert (metrics["split"], metrics["trained_on"], metrics["miou_interval"]) == ("val", 18, None)
    assert taxoseg.evaluate(run, data) == metrics

    moved = tmp_path / "moved"
    for path in data.glob("*/*.png"):
        write(moved / path.parent.name / f"renamed {path.name}", path.read_bytes())
    add_pair(moved, "new", scene(99))
    scores = taxoseg.evaluate(run, moved)
    assert (scores["images"], scores["trained_on"]) == (3, 18)
    assert taxoseg.evaluate(run, data, split="train")["trained_on"] == 18
    taxoseg.predict(run, moved / "images", tmp_path / "out")
    assert taxoseg.score(tmp_path / "out", moved)["miou"] == scores["miou"]


def test_data_that_is_all_new_is_all_scored_and_data_that_is_all_known_is_refused(unsplit, tmp_path):
    data, run, _ = unsplit
    for i in range(6):
        add_pair(tmp_path / "new", f"{i}", scene(100 + i))
    scores = taxoseg.evaluate(run, tmp_path / "new")
    assert (scores["split"], scores["images"], scores["groups"], scores["trained_on"]) == ("all", 6, 6, 0)
    assert scores["miou_interval"][0] < scores["miou"] < scores["miou_interval"][1]
    known = shutil.copytree(data, tmp_path / "known")
    for line in (run / "held-out.txt").read_text().splitlines():
        for path in known.glob(f"*/{line.rpartition('/')[2]}"):
            path.unlink()
    with pytest.raises(InputError, match="trained on all"):
        taxoseg.evaluate(run, known)


def test_a_fine_tuned_model_remembers_what_its_parent_trained_on(unsplit, tmp_path):
    data, run, _ = unsplit
    for i in range(4):
        add_pair(tmp_path / "more", f"{i}", scene(200 + i))
    taxoseg.train(tmp_path / "more", tmp_path / "run", from_=run, steps=1)
    assert taxoseg.evaluate(tmp_path / "run", data)["trained_on"] == 18


def test_a_few_scribbles_do_not_choose_the_weights(tmp_path, monkeypatch):
    named_set(tmp_path / "data", [f"train/{i}" for i in range(4)])
    marks = np.full((48, 64), 255, np.uint8)
    marks[20, :15] = blocks(0)[20, :15]
    save(tmp_path / "data" / "images" / "val" / "a.png", photo(blocks(0)))
    save(tmp_path / "data" / "masks" / "val" / "a.png", marks)
    scores = iter([0.9, 0.5, 0.5, 0.5, 0.5])
    monkeypatch.setattr(Validator, "_score", lambda self: next(scores))
    taxoseg.train(tmp_path / "data", tmp_path / "run", **{**QUICK, "steps": 24})
    assert taxoseg.load(tmp_path / "run").metadata.training["kept_step"] == 24


def test_a_stray_pixel_of_a_class_that_the_images_lack_does_not_choose_the_weights():
    truth, confusion = np.repeat(np.int16([[0, 1]]), 50, axis=1), Confusion(TREE)
    assert confusion.miou_of_true_classes() is None
    confusion.add(truth, np.where(np.arange(100) == 0, np.int16(4), truth))
    assert (confusion.scores()["miou"], confusion.miou_of_true_classes()) == pytest.approx((1.98 / 3, 1.98 / 2))


@pytest.mark.parametrize("groups", [8, 40])
def test_the_interval_holds_the_true_miou_about_95_times_in_100(groups):
    def overlaps(rng, count):
        union = rng.uniform(50, 150, (count, 3))
        return np.stack([union * rng.beta(6, 3, (count, 1)) * [1, 0.9, 0.5], union], 1)

    rng = np.random.default_rng(0)
    truth = np.divide(*overlaps(rng, 200_000).sum(0)).mean()
    intervals = np.array([miou_interval(overlaps(rng, groups)) for _ in range(80)])
    assert 0.88 <= np.mean((intervals[:, 0] < truth) & (truth < intervals[:, 1])) < 1
    assert miou_interval(overlaps(rng, 4)) is None


@given(st.integers(1, 5000), st.sampled_from([0.01, 0.05, 0.2]))
def test_fewer_groups_never_lower_the_back_off_threshold(groups, max_error):
    thresholds = np.linspace(0, 1, 400)
    fewer, more = (Calibration(1, 5000, tuple(thresholds), tuple(0.3 * (1 - thresholds)), n) for n in (groups, 5001))
    assert threshold_for(fewer, max_error) >= threshold_for(more, max_error) >= 1 - max_error / 0.3


def test_folds_hold_whole_groups_and_every_image_once(tmp_path):
    examples = read(named_set(tmp_path, [f"site{g}/{i}" for g in range(7) for i in range(1 + g % 3)])).splits["train"]
    folds = into_folds(examples, find_groups(examples, "folder"), 3, "folder")
    assert sorted(map(len, folds)) == [4, 4, 5]
    assert sum(len({example.sample.image.parent for example in fold}) for fold in folds) == 7
    with pytest.raises(InputError, match="7 groups, which is too few for 8"):
        into_folds(examples, find_groups(examples, "folder"), 8, "folder")


@pytest.mark.parametrize("settings", [QUICK, FROZEN], ids=["trained", "frozen"])
def test_cross_validation_scores_each_image_with_a_model_that_never_saw_it(tmp_path, monkeypatch, settings):
    data, seen, start = named_set(tmp_path / "data", [f"{i}" for i in range(9)]), [], Loader.__init__

    def noting(self, views, *others):
        seen.append(names_of(view.example for own in views for view in own))
        start(self, views, *others)

    monkeypatch.setattr(Loader, "__init__", noting)
    scores = taxoseg.train(data, tmp_path / "run", **settings, folds=3)
    *folds, everything = seen
    assert sorted(name for own in folds for name in everything - own) == sorted(everything) == list("012345678")
    assert (scores["split"], scores["images"], scores["groups"]) == ("cross-validation", 9, 9)
    assert [fold["images"] for fold in scores["folds"]] == [3, 3, 3]
    assert taxoseg.load(tmp_path / "run").metadata.calibration.groups == 9
    assert json.loads((tmp_path / "run" / "metrics.json").read_text()) == scores
    with pytest.raises(InputError, match="trained on all"):
        taxoseg.evaluate(tmp_path / "run", data)
    assert taxoseg.train(config=tmp_path / "run" / "config.yaml", out=tmp_path / "again") == scores
    assert_same_weights(tmp_path / "run", tmp_path / "again")


def test_a_score_on_training_images_is_not_shown_as_evidence():
    scores = {"split": "train", "images": 24, "groups": 12, "miou_interval": [1, 1], "trained_on": 24}
    assert "which the model trained on" in about_split(scores) and "interval" not in about_split(scores)
    assert "interval" in about_split(scores | {"trained_on": 0})
