"""The training loop."""

import math
from collections.abc import Callable, Iterable

import torch

from taxoseg.console import Bar
from taxoseg.errors import InputError
from taxoseg.training.clock import Clock
from taxoseg.training.loader import Batch
from taxoseg.training.objective import Objective
from taxoseg.training.optimiser import Optimiser


def take_step(objective: Objective, optimiser: Optimiser, batch: Batch, progress: float) -> dict[str, torch.Tensor]:
    """Nothing in a step waits for the device, so the host can prepare the next one meanwhile."""
    losses = objective(batch)
    torch.stack(list(losses.values())).sum().backward()
    optimiser.step(progress)
    return {name: loss.detach() for name, loss in losses.items()}


def fit(
    objective: Objective,
    optimiser: Optimiser,
    loader: Iterable[Batch],
    clock: Clock,
    log: Callable[..., None],
    after_leg: Callable[[int, float], None],
) -> None:
    objective.train()
    batches = iter(loader)
    done, note = 0, ""
    with Bar("Training", clock.total) as bar:
        for leg in clock.legs():
            bar.revise(clock.total, note)
            sums: dict[str, torch.Tensor] = {}
            for progress in leg:
                losses = take_step(objective, optimiser, next(batches), progress)
                sums = {name: sums.get(name, 0) + loss for name, loss in losses.items()}
                bar.advance()
            done += len(leg)
            means = {name: total.item() / len(leg) for name, total in sums.items()}
            if not math.isfinite(total := sum(means.values())):
                raise InputError(
                    f"The loss stopped being finite by step {done}. Lower `lr` from {optimiser.settings.lr}."
                )
            log(step=done, lr=optimiser.rate(leg[-1]), losses=means)
            after_leg(done, leg[-1])
            note = f"loss {total:.3f}"
