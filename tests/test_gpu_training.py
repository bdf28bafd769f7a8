"""Training as a GPU does it. Without one, the same branches run on CPU tensors, or on tensors with no values."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import yaml
from builders import QUICK, assert_same_weights, batch_of
from cards import REAL, Waits, card, installed
from msgspec.structs import replace

import taxoseg
from taxoseg.common.errors import Interrupted, RunError
from taxoseg.common.process_group import ONE_PROCESS
from taxoseg.data.pixels.images import Bands
from taxoseg.data.source import Source
from taxoseg.inference.metadata import Architecture
from taxoseg.models.network import Network
from taxoseg.models.recompute import recompute_blocks
from taxoseg.models.synced_norm import SyncedNorm
from taxoseg.training import schedule
from taxoseg.training.batches.cache import ArrayCache
from taxoseg.training.batches.loader import Batch, Loader
from taxoseg.training.batches.teacher import Teacher
from taxoseg.training.batches.views import View
from taxoseg.training.objective import Objective
from taxoseg.training.optimiser import Optimiser
from taxoseg.training.plan import LengthPlan
from taxoseg.training.planning.budget import Budget
from taxoseg.training.planning.memory import StepCost, fit_to_memory
from taxoseg.training.planning.prepare import prepare
from taxoseg.training.records.checkpoint import Progress, read_checkpoint
from taxoseg.training.settings import build_settings
from taxoseg.training.state import Checkpointer
from taxoseg.training.step import Backpropagation

ALL = {"method": "hsnet,dependency,tree", "accumulate": 2, "batch_size": 4}


def prepared(data, hardware, **changes):
    return prepare(build_settings(None, {**QUICK, "data": [Source(str(data))], **changes}), hardware, Budget(None, 0))


def trainer(data, hardware, **changes):
    plan, network, _, opened = prepared(data, hardware, **changes)
    objective = hardware.place(Objective(network, opened.taxonomy, plan.loss, hardware))
    return objective, Backpropagation(objective, plan.step, ONE_PROCESS), Optimiser(objective, plan.optimiser, hardware)


def batch_on(hardware, count=4):
    return Batch(*map(hardware.upload, batch_of(count)[:2]), [])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_step_never_waits_for_the_device(data, precision):
    objective, gradients, optimiser = trainer(data, card(precision), **ALL)
    batch = batch_on(objective.hardware)
    with Waits() as waits:
        for step in range(2):
            losses = gradients(batch, step)
            optimiser.step(0.5)
        assert not waits.ops
        assert losses["main"].item() > 0
    assert waits.ops


def test_no_tensor_of_a_step_is_left_on_the_host(data, tmp_path):
    """PyTorch refuses to mix tensors of the meta device with the CPU's, as it does a GPU's."""
    hardware = card("fp32", "meta")
    plan, network, metadata, opened = prepared(data, hardware, **ALL)
    objective = hardware.place(Objective(network, opened.taxonomy, plan.loss, hardware))
    views, cache = [list(map(View, opened.sources[0]))], ArrayCache(tmp_path, 1e9, 0)
    losses = objective(next(Loader(views, cache, metadata, plan.batches, hardware).batches()))
    sum(losses.values()).backward()
    assert {x.device.type for x in (*losses.values(), network.classify.masks.weight.grad)} == {"meta"}


@pytest.mark.parametrize("name", ["muon", "sgd"])
def test_fp16_takes_the_step_of_fp32_and_skips_one_that_overflows(data, name):
    moves = []
    for precision in ("fp32", "fp16"):
        objective, gradients, optimiser = trainer(data, card(precision), optimiser=name, norm="frozen")
        batch = batch_on(objective.hardware)
        before = torch.nn.utils.parameters_to_vector(p.contiguous() for p in objective.parameters())
        for overflows in (True, False)[precision == "fp32" :]:
            gradients(batch, 0)
            for parameter in objective.parameters() if overflows else ():
                parameter.grad.fill_(torch.inf)
            optimiser.step(0.5)
            move = torch.nn.utils.parameters_to_vector(p.contiguous() for p in objective.parameters()) - before
            assert bool(move.any()) != overflows
        moves.append(move)
    assert objective.scaler.get_scale() == 2**11
    assert (moves[1] - moves[0]).norm() < 0.2 * moves[0].norm()


def test_a_resumed_run_in_fp16_keeps_its_loss_scale(data, tmp_path, monkeypatch):
    save, scales = Checkpointer.save_if_due, []

    def overflow_and_stop(self, last=False):
        scaler, step = self._state.objective.scaler, self._state.progress.step
        if step == 1:
            scaler.update(64.0)
        scales.append(scaler.get_scale())
        self._signals += [15] * (step == 2 and self._path.parent.name == "stopped")
        save(self, last)

    monkeypatch.setattr(Checkpointer, "save_if_due", overflow_and_stop)
    with installed(card("fp16")):
        taxoseg.train(data, tmp_path / "whole", **{**QUICK, "steps": 3})
        with pytest.raises(Interrupted):
            taxoseg.train(data, tmp_path / "stopped", **{**QUICK, "steps": 3})
        path = tmp_path / "stopped" / "checkpoint.safetensors"
        assert read_checkpoint(path.read_bytes(), path).progress.scaler["scale"] == 64
        taxoseg.train(out=tmp_path / "stopped", resume=True)
    assert set(scales) == {64}
    if not REAL:  # whose kernels add in no fixed order
        assert_same_weights(tmp_path / "whole", tmp_path / "stopped")


def test_a_smaller_card_gets_a_leaner_step_with_the_same_batch(data):
    plan, network, metadata, _ = prepared(data, card(), batch_size=16, crop=(2048, 2048))
    cost = StepCost(plan, network, metadata, card())
    recomputed = replace(plan.step, recompute=True)
    wanted = [plan.step, recomputed, replace(recomputed, accumulate=4), replace(recomputed, accumulate=16)]
    for step, memory in zip(wanted, [*map(cost, wanted[:3]), 0]):
        assert fit_to_memory(plan, network, metadata, card(memory=memory), ONE_PROCESS) == step


def test_a_step_that_runs_out_of_memory_is_taken_again_in_less(data, tmp_path, monkeypatch, capsys):
    forward, room = Objective.forward, 2

    def limited(self, batch):
        if len(batch.labels) > room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return forward(self, batch)

    monkeypatch.setattr(Objective, "forward", limited)
    settings = {**QUICK, "batch_size": 6}
    with installed(card("fp32")):
        taxoseg.train(data, tmp_path / "found", **settings)
        assert "`recompute=true` and `accumulate=4`" in capsys.readouterr().err
        config = yaml.safe_load((tmp_path / "found" / "config.yaml").read_bytes())
        assert (config["batch_size"], config["accumulate"], config["recompute"]) == (6, 4, True)
        if not REAL:
            taxoseg.train(data, tmp_path / "given", accumulate=4, recompute=True, **settings)
            assert_same_weights(tmp_path / "found", tmp_path / "given")
        room = 0
        with pytest.raises(RunError, match="The memory ran out"):
            taxoseg.train(data, tmp_path / "never", **settings)


@pytest.mark.parametrize("room", [0, 1e9])
def test_only_the_main_thread_asks_the_teacher(data, run, tmp_path, monkeypatch, capsys, room):
    answer, threads, hardware = Teacher.answer, [], card("fp32")
    monkeypatch.setattr(Teacher, "answer", lambda *args: threads.append(threading.current_thread()) or answer(*args))
    plan, _, metadata, opened = prepared(data, hardware, teacher=run)
    views, cache = [list(map(View, opened.sources[0][:3]))], ArrayCache(tmp_path, room, 0)
    batches = Loader(views, cache, metadata, plan.batches, hardware, teacher=opened.teacher).batches()
    assert all(batch.taught is not None for batch in itertools.islice(batches, 8))
    assert threads == [threading.main_thread()] * (3 if room else 16)
    assert capsys.readouterr().err.count("The cache of images is full") == (not room)


def test_threads_that_share_a_bottleneck_get_their_own_answers():
    network = Network(Architecture("test_resnet", "light", 16, 32, bottleneck=3), 5, Bands()).eval()
    images = list(255 * torch.rand(2, 1, 3, 64, 64))
    expected, barrier = [network(image) for image in images], threading.Barrier(2)
    with network.backbone.register_forward_pre_hook(lambda *_: [barrier.wait(30), None][1]):
        found = list(ThreadPoolExecutor(2).map(network, images))
    torch.testing.assert_close([own[:2] for own in found], [own[:2] for own in expected])
    recompute_blocks(network.backbone)
    network(images[0]).logits.sum().backward()
    assert network.bottleneck[0].weight.grad.any()


def test_mps_gets_no_channels_last_memory(data, tmp_path):
    hardware = card("fp32", "cpu", kind="mps")
    plan, _, metadata, opened = prepared(data, hardware)
    objective, gradients, optimiser = trainer(data, hardware)
    views, plain = [list(map(View, opened.sources[0]))], []
    for module in objective.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.register_forward_hook(lambda _, inputs, __: plain.append(inputs[0].is_contiguous()))
    gradients(next(Loader(views, ArrayCache(tmp_path, 1e9, 0), metadata, plan.batches, hardware).batches()), 0)
    optimiser.step(0.5)
    assert plain and all(plain)
    assert all(x.is_contiguous() for x in (*objective.parameters(), *optimiser.state().values()))


def test_a_slow_first_step_does_not_end_a_timed_run(monkeypatch):
    now, progress = [0.0], Progress({})
    monkeypatch.setattr(schedule.time, "monotonic", lambda: now[0])
    for _ in schedule.Schedule(LengthPlan(None, 0.8), progress, 48).steps():
        now[0] += 0.05 if progress.step else 25
        progress.step += 1
    assert progress.step == pytest.approx(460, abs=2)


@pytest.mark.skipif(not REAL, reason="it needs a GPU")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_synced_norm_on_cudas_kernels_is_batch_norm(layout):
    x, grad, results = torch.randn(4, 8, 6, 5).cuda() * 3 + 1, torch.randn(4, 8, 6, 5).cuda(), []
    for norm in (torch.nn.BatchNorm2d(8), SyncedNorm(torch.nn.BatchNorm2d(8), lambda sums: sums)):
        y = norm.cuda()(own := x.clone(memory_format=layout).requires_grad_())
        y.backward(grad)
        results.append([y, own.grad, norm.weight.grad, norm.bias.grad, norm.running_mean, norm.running_var])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("seconds", "frozen", "size"), [(1.0, True, 273), (0.003, False, 207), (0.0001, False, 273)])
def test_a_gpu_fine_tunes_only_if_there_is_time_for_it_to_pay(data, monkeypatch, seconds, frozen, size):
    monkeypatch.setattr("taxoseg.training.planning.defaults.works_frozen", lambda _: True)
    monkeypatch.setattr("taxoseg.training.planning.prepare.seconds_for", lambda _: seconds)
    minutes = 10 if frozen else 1
    changes = {"data": [Source(str(data))], "model": "test_vit/light", "weights": "random", "minutes": minutes}
    plan, network, _, _ = prepare(build_settings(None, changes), card("bf16"), Budget(minutes, time.monotonic()))
    assert (plan.frozen, plan.settings.size) == (frozen, pytest.approx(size, rel=0.1))
    assert all(parameter.requires_grad != frozen for parameter in network.backbone.parameters())
