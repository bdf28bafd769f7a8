"""Timing and memory, for the other benchmarks."""

import os
import statistics
import subprocess
import sys
import time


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
