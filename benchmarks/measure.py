"""Timing and memory, for the other benchmarks."""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor


def command(*arguments, **variables):
    """The seconds and the peak megabytes of `python ARGUMENTS`."""
    began = time.monotonic()
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, env=os.environ | variables
    )
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return time.monotonic() - began, usage.ru_maxrss / 1024


def verb(*arguments, **variables):
    return command("-m", "taxoseg", *arguments, **variables)


class Apart:
    """The work that `build(*arguments)` gives, in a process of its own, so that no setting of one reaches another."""

    def __init__(self, build, *arguments):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool.submit(_build, build, arguments).result()
        self.megabytes = 0

    def __call__(self):
        self.megabytes = self._pool.submit(_work).result()

    def __del__(self):
        self._pool.shutdown()


_built = []


def _build(build, arguments):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    _built.append(build(*arguments))


def _work():
    """The peak megabytes so far: the GPU's, if one is in use."""
    _built[0]()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # or the contenders wouldn't fit on one card together
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def least(work, rounds=1):
    """The seconds of the quickest round."""
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def in_turns(works, rounds, repeats=1, warm_up=1):
    """The seconds of each work in each round. They take turns, so that a slow spell of the machine falls on all."""
    seconds = {name: [] for name in works}
    for work in list(works.values()) * warm_up:
        work()
    for _ in range(rounds):
        for name, work in works.items():
            began = time.perf_counter()
            for _ in range(repeats):
                work()
            seconds[name].append((time.perf_counter() - began) / repeats)
    return seconds


def spread(values, digits=1):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def table(seconds, base, unit="s"):
    """Medians with their range, and how many times as fast as `base` each is, round by round."""
    print(f"\n| | {unit} | speed against {base} |\n| --- | ---: | ---: |")
    for name, own in seconds.items():
        ratios = [theirs / ours for theirs, ours in zip(seconds[base], own)]
        times = [value * {"s": 1, "ms": 1000}[unit] for value in own]
        print(f"| {name} | {spread(times, 2 if max(times) < 10 else 1)} | {spread(ratios, 2)} |", flush=True)
