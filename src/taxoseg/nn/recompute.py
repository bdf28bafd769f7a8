"""Activation checkpointing: keep only the input of each of a backbone's blocks, and run the block again when needed."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint

_LISTS = (nn.Sequential, nn.ModuleList)


def recompute_blocks(module: nn.Module) -> None:
    """Names and tensors stay as they are. timm's own switch takes whole stages, which saves little on a deep one."""
    for child in module.children():
        if isinstance(module, _LISTS) and not isinstance(child, _LISTS) and any(True for _ in child.children()):
            child.__class__ = _recomputed(type(child))  # type: ignore[arg-type]
        else:
            recompute_blocks(child)


@functools.cache
def _recomputed(kind: Any) -> Any:
    def forward(self: nn.Module, *args: Any, **options: Any) -> Any:
        run = functools.partial(kind.forward, self, **options)
        if not self.training:
            return run(*args)
        return checkpoint(run, *args, use_reentrant=False, context_fn=lambda: (nullcontext(), _counted_once(self)))

    return type(kind.__name__, (kind,), {"forward": forward})


@contextmanager
def _counted_once(block: nn.Module) -> Iterator[None]:
    """The second pass must not move the batch norms' running statistics again."""
    momenta = {norm: norm.momentum for norm in block.modules() if isinstance(norm, nn.BatchNorm2d)}
    for norm in momenta:
        norm.momentum = 0
    try:
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
