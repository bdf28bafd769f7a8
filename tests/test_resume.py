import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import FROZEN, QUICK, TAXONOMY, assert_same_weights, batch_of, blocks, objective_for, photo, save, write
from PIL import Image
from safetensors.torch import load_file

import taxoseg
from taxoseg import InputError, RunError
from taxoseg.common.errors import Interrupted
from taxoseg.models.recompute import recompute_blocks
from taxoseg.training.optimiser import Optimiser
from taxoseg.training.records import checkpoint
from taxoseg.training.validation import Validator

SETTINGS = {**QUICK, "steps": 24}


@pytest.fixture
def at_step(monkeypatch):
    """Have something happen in the nth optimiser step from now."""

    def arrange(nth, event):
        step, calls = Optimiser.step, iter(range(1, 10**6))

        def stepping(self, share):
            step(self, share)
            if next(calls) == nth:
                event(self)

        monkeypatch.setattr(Optimiser, "step", stepping)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    yield arrange
    signal.signal(signal.SIGINT, before)


def stop(_=None, number=signal.SIGTERM):
    os.kill(os.getpid(), number)


def fail(error):
    def event(_):
        raise error

    return event


def log_of(run):
    entries = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [{key: value for key, value in entry.items() if key != "seconds"} for entry in entries]


def test_a_run_that_dies_as_it_resumes_keeps_its_log(data, tmp_path, at_step, monkeypatch):
    at_step(5, stop)
    with pytest.raises(Interrupted):
        taxoseg.train(data, tmp_path, **SETTINGS)
    before, die = log_of(tmp_path), fail(ZeroDivisionError())
    monkeypatch.setattr("taxoseg.training.records.log.write_text", lambda *_: die(None))
    with pytest.raises(ZeroDivisionError):
        taxoseg.train(data, tmp_path, resume=True, **SETTINGS)
    assert before
    assert log_of(tmp_path) == before


@pytest.mark.parametrize(
    ("settings", "number"),
    [
        ({"model": "test_resnet/psp", "method": "hsnet,dependency,tree", "ema": 0.9, "steps": 45}, signal.SIGINT),
        ({"optimiser": "sgd", "accumulate": 2}, signal.SIGTERM),
        ({**FROZEN, "steps": 24}, signal.SIGTERM),
    ],
)
def test_a_signal_leaves_a_checkpoint_from_which_the_run_ends_as_if_left_alone(
    data, tmp_path, at_step, settings, number
):
    alone = taxoseg.train(data, tmp_path / "a", **SETTINGS | settings)
    at_step(20, lambda _: stop(number=number))
    with pytest.raises(Interrupted, match="step 20"):
        taxoseg.train(data, tmp_path / "b", **SETTINGS | settings)
    with pytest.raises(InputError, match=r"unfinished run.*--resume"):
        taxoseg.train(data, tmp_path / "b", **SETTINGS)
    assert taxoseg.train(out=tmp_path / "b", resume=True) == alone
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    assert log_of(tmp_path / "a") == log_of(tmp_path / "b")
    assert not (tmp_path / "b" / "checkpoint.safetensors").exists()
    assert taxoseg.train(out=tmp_path / "b", resume=True) == alone


def test_a_timed_run_goes_on_with_the_time_that_was_left(data, tmp_path, at_step):
    at_step(1, stop)
    with pytest.raises(Interrupted):
        taxoseg.train(data, tmp_path / "a", **{**QUICK, "steps": None, "minutes": 0.1})
    taxoseg.train(out=tmp_path / "a", resume=True)
    taxoseg.train(config=tmp_path / "a" / "config.yaml", out=tmp_path / "b")
    assert_same_weights(tmp_path / "a", tmp_path / "b")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_run_that_is_killed_outright_ends_with_the_same_weights():
    script = Path(__file__).parents[1] / "benchmarks" / "killing.py"
    done = subprocess.run([sys.executable, script, "4", "hsnet"], capture_output=True, text=True)
    assert "identical weights: True" in done.stdout, done.stderr


def test_resuming_works_before_the_first_checkpoint_and_starts_a_run_that_is_not_there(data, tmp_path, at_step):
    taxoseg.train(data, tmp_path / "a", resume=True, **SETTINGS)
    at_step(3, fail(ZeroDivisionError))
    with pytest.raises(ZeroDivisionError):
        taxoseg.train(data, tmp_path / "b", **SETTINGS)
    taxoseg.train(out=tmp_path / "b", resume=True)
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    with pytest.raises(InputError, match="no run to resume"):
        taxoseg.train(out=tmp_path / "c", resume=True)
    assert not (tmp_path / "c").exists()


def test_changed_data_and_settings_are_refused_by_name_and_moved_data_is_not(data, tmp_path, at_step):
    own, run = shutil.copytree(data, tmp_path / "data"), tmp_path / "run"
    at_step(5, stop)
    with pytest.raises(Interrupted):
        taxoseg.train(own, run, **SETTINGS)
    for changes, cause in (({"steps": 30}, "`steps` was 24, not 30"), ({"hsnet.f2c": "mean"}, "`hsnet.f2c` was max")):
        with pytest.raises(InputError, match=cause):
            taxoseg.train(own, run, resume=True, **changes)
    mask = own / "masks" / "train" / "train3.png"
    save(mask, np.array(Image.open(mask))[::-1])  # the same count of each class
    save(own / "images" / "val" / "extra.png", photo(blocks(9)))
    save(own / "masks" / "val" / "extra.png", blocks(9))
    write(own / "taxonomy.yaml", TAXONOMY.replace("vehicle", "traffic"))
    with pytest.raises(InputError, match="changed: the classes, train/train3; new: val/extra"):
        taxoseg.train(own, run, resume=True)
    with pytest.raises(InputError, match="does not exist"):
        taxoseg.train(tmp_path / "typo", run, overwrite=True, **SETTINGS)
    assert taxoseg.train(data, run, resume=True, memory_gb=0)["images"] == 4
    assert [entry["step"] for entry in log_of(run) if "losses" in entry][:3] == [2, 4, 6]


def test_two_runs_cannot_share_a_folder(data, tmp_path, at_step):
    def second(_):
        with pytest.raises(InputError, match="Another run is using"):
            taxoseg.train(data, tmp_path, overwrite=True, **QUICK)
        refused.append(True)

    refused = []
    at_step(1, second)
    assert taxoseg.train(data, tmp_path, **QUICK)["images"] == 4
    assert refused


def spoil(optimiser):
    optimiser.parts[0].param_groups[0]["params"][0].data.fill_(torch.nan)


@pytest.mark.parametrize(
    ("event", "kind", "cause"),
    [
        (spoil, InputError, "stopped being finite by step 7. The checkpoint of step 6 is whole"),
        (lambda _: torch.empty(1 << 60, dtype=torch.uint8), RunError, "memory ran out. The last checkpoint is whole"),
        (fail(torch.OutOfMemoryError("CUDA out of memory.")), RunError, "accumulate"),
        (None, RunError, "disk of .* is full. The last checkpoint is whole"),
    ],
)
def test_a_fault_ends_in_a_message_and_leaves_the_last_checkpoint_whole(
    data, tmp_path, at_step, monkeypatch, event, kind, cause
):
    def fill_disk(_):
        def write_half(path, content):
            with path.open("wb") as file:
                file.write(content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(Path, "write_bytes", write_half)

    taxoseg.train(data, tmp_path / "a", **SETTINGS)
    at_step(7, event or fill_disk)
    with pytest.raises(kind, match=cause):
        taxoseg.train(data, tmp_path / "b", **SETTINGS, checkpoint_minutes=0)
    monkeypatch.undo()
    path = tmp_path / "b" / "checkpoint.safetensors"
    assert checkpoint.read_checkpoint(path.read_bytes(), path).progress.step == 6
    taxoseg.train(out=tmp_path / "b", resume=True, checkpoint_minutes=5)
    assert_same_weights(tmp_path / "a", tmp_path / "b")


def test_a_damaged_or_newer_checkpoint_or_model_is_refused(data, run, tmp_path, at_step):
    def flip_a_bit(path):
        content = bytearray(path.read_bytes())
        content[-999] ^= 1
        return bytes(content)

    at_step(2, stop)
    with pytest.raises(Interrupted):
        taxoseg.train(data, tmp_path, **SETTINGS)
    path = tmp_path / "checkpoint.safetensors"
    whole = path.read_bytes()
    newer = whole.replace(b'"format_version":"3"', b'"format_version":"7"')
    for content, cause in ((flip_a_bit(path), "checksum"), (whole[:-9], "damaged"), (newer, "version 7. Upgrade")):
        write(path, content)
        with pytest.raises(InputError, match=cause):
            taxoseg.train(out=tmp_path, resume=True)
    with pytest.raises(InputError, match=r"damaged.*checksum"):
        taxoseg.load(write(tmp_path / "m.safetensors", flip_a_bit(run / "model.safetensors")))


def test_the_best_weights_are_kept_and_patience_stops_the_run(data, tmp_path, at_step):
    def forget(optimiser):
        for part in optimiser.parts:
            for group in part.param_groups:
                group["scale"] = 0
                for parameter in group["params"]:
                    parameter.data.zero_()

    at_step(75, forget)
    scores = taxoseg.train(data, tmp_path, **{**QUICK, "steps": 200, "batch_size": 4}, patience=3)
    checks = {entry["step"]: entry["sample_miou"] for entry in log_of(tmp_path) if "sample_miou" in entry}
    made = taxoseg.load(tmp_path).metadata.training
    assert made["kept_step"] == max(checks, key=checks.get) == made["steps"] - 30 < 75
    assert scores["miou"] == pytest.approx(max(checks.values()), abs=0.01)


@pytest.mark.parametrize(("images", "kept"), [(2, 24), (4, 10)])
def test_a_small_lead_counts_only_on_the_whole_validation_split(data, tmp_path, monkeypatch, images, kept):
    scores = iter([0.52, 0.5, 0.5, 0.5, 0.5])
    monkeypatch.setattr(Validator, "_score", lambda self: next(scores))
    taxoseg.train(data, tmp_path, **SETTINGS, val_images=images)
    assert taxoseg.load(tmp_path).metadata.training["kept_step"] == kept


def test_the_average_is_what_is_stored(data, tmp_path):
    weights = {}
    for name, settings in {"plain": {}, "averaged": {"ema": 0.5}, "hardly": {"ema": 1e-9}}.items():
        taxoseg.train(data, tmp_path / name, **{**QUICK, "steps": 6}, **settings)
        weights[name] = load_file(tmp_path / name / "model.safetensors")["classify.weight"]
    assert torch.allclose(weights["plain"], weights["hardly"], atol=1e-6)
    assert not torch.allclose(weights["plain"], weights["averaged"], atol=1e-4)


@pytest.mark.parametrize("model", ["test_resnet/psp", "test_vit/light"])
def test_recomputing_gives_the_same_run_from_fewer_kept_activations(data, tmp_path, model):
    def kept(objective):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            objective.network.backbone(batch_of().pixels.float())
        return sum(sizes)

    objective = objective_for(data, model=model)[0]
    before = kept(objective)
    recompute_blocks(objective.network.backbone)
    assert kept(objective) < 0.7 * before
    for name in ("False", "True"):
        taxoseg.train(data, tmp_path / name, **{**QUICK, "model": model}, recompute=name)
    a, b = (load_file(tmp_path / name / "model.safetensors") for name in ("False", "True"))
    assert all(torch.equal(a[name], b[name]) for name in a if "num_batches" not in name)
