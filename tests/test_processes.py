"""Real processes, which talk over the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import FROZEN, QUICK, assert_same_weights, blocks_set
from one_process import CASES, gradients_of
from safetensors.torch import load_file

import taxoseg
from taxoseg import InputError
from taxoseg.common.process_group import ONE_PROCESS, ProcessGroup
from taxoseg.runtime.launch import _variables
from taxoseg.training.batches.shared_cache import SharedCache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")
LONG = {**QUICK, "steps": 40, "batch_size": 3, "method": "hsnet", "checkpoint_minutes": 0, "device": "cpu"}


def arguments(data, out, settings):
    return ["train", str(data), "--out", str(out), *(f"--set={name}={value}" for name, value in settings.items())]


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def children(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


@pytest.fixture(scope="module")
def shares(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("shares")
    command = [sys.executable, Path(__file__).with_name("one_process.py"), data, out]
    members = [subprocess.Popen(command, env=_variables(rank, 2, out)) for rank in range(2)]
    assert [member.wait(300) for member in members] == [0, 0]
    return out


@pytest.mark.parametrize("case", CASES)
def test_two_processes_give_the_gradients_of_one_and_keep_equal_weights(data, shares, case):
    alone = gradients_of(data, ONE_PROCESS, CASES[case] | {"accumulate": 1})
    first, second = (load_file(shares / f"{case}-{rank}") for rank in range(2))
    assert first.keys() == alone.keys()
    largest = max(x.abs().max() for name, x in alone.items() if name.startswith("grad/"))
    for name, expected in alone.items():
        assert torch.equal(first[name], second[name]), name
        if not name.startswith("weight/"):
            torch.testing.assert_close(first[name], expected, rtol=1e-3, atol=1e-4 * largest.item(), msg=name)
    assert "method" not in CASES[case] or first["grad/hsnet.c2f.weight"].abs().sum() > 0


def test_processes_read_what_another_has_cached_but_not_half_of_it(tmp_path, monkeypatch):
    barrier, posted = threading.Barrier(2), {}

    class Member(ProcessGroup):
        def __init__(self, rank):
            self.rank, self.size = rank, 2

        def gather(self, value):
            posted[self.rank] = value
            self.any(False)
            return [posted[0], posted[1]]

        def any(self, flag):
            barrier.wait(30)

    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    first, second = ThreadPoolExecutor(2).map(lambda rank: SharedCache(tmp_path, 0, 2000, "abc", Member(rank)), (0, 1))
    assert not list(tmp_path.iterdir())
    arrays = [np.arange(300, dtype=np.int16).reshape(30, 10), np.ones((5, 4, 3), np.float16)]
    assert first.put("b", arrays) and "b" in second and "a" not in second
    assert np.array_equal(second.rows("b", 0, 7, 9), arrays[0][7:9]) and np.array_equal(second.rows("b", 1), arrays[1])
    assert not second.put("c", [np.zeros(500)])

    write = os.write

    def bit_by_bit(file, record):
        for byte in record:
            assert "a" not in first
            write(file, bytes([byte]))
        return len(record)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", bit_by_bit)
        assert second.put("a", [arrays[0][::-1]])
    assert "a" in first and np.array_equal(first.rows("a", 0), arrays[0][::-1])


def test_one_and_three_processes_give_the_same_scores_and_report(run, data, tmp_path):
    scores = [taxoseg.evaluate(run, data, devices=n, device="cpu", report=tmp_path / f"{n}.html") for n in (1, 3)]
    assert scores[0] == scores[1]
    assert len({(tmp_path / f"{n}.html").read_bytes() for n in (1, 3)}) == 1


def test_a_timed_frozen_run_in_two_processes_scores_as_eval_does(tmp_path):
    data = blocks_set(tmp_path / "data", [("train", 5), ("val", 1)])
    settings = {**FROZEN, "steps": None, "minutes": 0.15, "device": "cpu"}
    scores = taxoseg.train(data, tmp_path / "run", devices=2, **settings)
    assert scores == taxoseg.evaluate(tmp_path / "run", data, device="cpu")


def test_a_fault_in_the_input_comes_back_from_the_processes(data, tmp_path):
    with pytest.raises(InputError, match="batch of 1 can't be shared among 2"):
        taxoseg.train(data, tmp_path / "run", devices=2, **{**QUICK, "batch_size": 1, "device": "cpu"})
    assert not (tmp_path / "run").exists()


def test_a_run_survives_a_dead_process_and_then_two_torchrun_nodes_stop_and_finish_it(data, tmp_path):
    taxoseg.train(data, tmp_path / "alone", devices=2, **LONG, memory_gb=0)  # so that they share one cache
    out, train = tmp_path / "run", arguments(data, tmp_path / "run", LONG)
    process = subprocess.Popen(
        [sys.executable, "-m", "taxoseg", *train, "--devices", "2"], stderr=subprocess.PIPE, text=True
    )
    wait_for((out / "checkpoint.safetensors").exists, process)
    os.kill(children(process)[1], signal.SIGKILL)
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert "Process 1 of 2 was ended by SIGKILL" in message
    assert "Traceback" not in message

    def nodes():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
        return [
            subprocess.Popen(
                [
                    *launcher,
                    f"--master-port={port}",
                    f"--node-rank={rank}",
                    "-m",
                    "taxoseg",
                    *train,
                    "--resume",
                    "--json",
                ],
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            for rank in range(2)
        ]

    first, second = nodes()
    wait_for(lambda: '"step": 12' in (out / "log.jsonl").read_text(), first)
    os.kill(children(second)[0], signal.SIGTERM)
    assert "with a checkpoint" in first.communicate(timeout=120)[1]
    second.communicate(timeout=120)
    (printed, said), (silent, _) = (node.communicate(timeout=300) for node in nodes())
    assert "Going on from step" in said
    assert json.loads(printed) == json.loads((tmp_path / "alone" / "metrics.json").read_text())
    assert not silent
    assert_same_weights(tmp_path / "alone", out)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_two_gpus_learn(data, tmp_path):
    assert taxoseg.train(data, tmp_path, devices=2, **{**QUICK, "steps": 150, "batch_size": 8})["miou"] > 0.7
