"""The main figures beside the machine's limit, which is its fastest matrix product: python benchmarks/limit.py

Only the arithmetic of products and convolutions is counted, and only that which is really done.
"""

import tempfile
from pathlib import Path

import numpy as np
import ours
import torch
from generated import make_cities
from measure import least
from peers import AS_PEER, PSPNET
from torch.utils.flop_counter import FlopCounterMode

from taxoseg.runtime.hardware import choose_hardware

hardware = choose_hardware(training=True)


def rate(work, rounds=4):
    """GFLOP, and seconds."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / 1e9, least(
        lambda: (work(), torch.get_device_module(hardware.device).synchronize()), rounds
    )


def product():
    a, b = torch.randn(2, *[2048 if hardware.is_cpu else 8192] * 2).to(hardware.device, hardware.dtype)
    return np.divide(*rate(lambda: a @ b, 30))


def works(data):
    crop = (256, 512) if hardware.is_cpu else (512, 1024)
    yield "PSPNet-R50, a step", ours.step(data, PSPNET | AS_PEER | {"crop": crop, "batch_size": 2, "steps": 1})
    yield "PSPNet-R50 at 1024x2048", ours.forward(data, PSPNET, (1024, 2048))
    plain = {"weights": "random", "attention_window": 0, "detail": "shallow"}
    yield "`default` at 592x784, without windows", ours.forward(data, plain, (592, 784))
    frozen = plain | {"frozen": True, "views": 2}
    yield "`default`, a step, with `detail=shallow`", ours.step(data, frozen, reading=True)
    yield "`fast` at 448x576, in torch", ours.forward(data, {"model": "fast", "weights": "random"}, (448, 576))


with tempfile.TemporaryDirectory() as folder:
    print(f"{hardware}\n\n| | GFLOP | ms | GFLOP/s | the limit | share |\n| --- |{' ---: |' * 5}")
    for name, work in works(make_cities(Path(folder), 2, 1)):
        (count, time), limit = rate(work), product()
        speed = count / time
        print(f"| {name} | {count:,.1f} | {1000 * time:,.0f} | {speed:,.0f} | {limit:,.0f} | {speed / limit:.0%} |")
