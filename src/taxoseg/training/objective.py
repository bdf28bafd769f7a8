"""The network together with everything that exists only to train it."""

from collections.abc import Callable

import torch
from torch import nn

from taxoseg.nn.hardware import Hardware
from taxoseg.nn.network import Output
from taxoseg.training.dependency import DependencyLosses
from taxoseg.training.hsnet import HSNet
from taxoseg.training.loader import Batch
from taxoseg.training.losses import ClassLoss, sample_points
from taxoseg.training.method import Losses, Pass, Setup
from taxoseg.training.teacher import TeacherLoss
from taxoseg.training.tree import TreeLosses

METHODS: dict[str, Callable[[Setup], nn.Module]] = {
    "hsnet": HSNet,
    "dependency": DependencyLosses,
    "tree": TreeLosses,
}


def _compiled(forward: Callable[..., Output]) -> Callable[..., Output]:
    torch.compiler.config.force_disable_caches = True  # they are pickles, in the shared temporary folder
    return torch.compile(forward, dynamic=False)


class Objective(nn.Module):
    def __init__(self, setup: Setup, hardware: Hardware) -> None:
        super().__init__()
        settings = setup.settings
        self.network, self.hardware = setup.network, hardware
        # Only this call is compiled: validation runs the same network at other sizes.
        self._forward = _compiled(self.network.forward) if settings.compile else self.network.forward
        self.stride = settings.loss_stride or self.network.stride
        self.loss = ClassLoss(setup.taxonomy, jaccard=settings.jaccard)
        self.weight = settings.hsnet.fine_weight if settings.uses("hsnet") else 1
        if settings.shuffle_tree:
            setup = setup._replace(taxonomy=setup.taxonomy.shuffled(settings.seed))
        self.methods = nn.ModuleList(build(setup) for name, build in METHODS.items() if settings.uses(name))
        if settings.teacher:
            self.methods.append(TeacherLoss(setup))

    def forward(self, batch: Batch) -> Losses:
        """The weighted terms of the loss, by name."""
        with self.hardware.autocast():
            output = self._forward(batch.pixels, batch.taps)
        if output.logits.requires_grad:  # the losses work in planes, whose order would slow the network's gradients
            output.logits.register_hook(lambda grad: grad.contiguous(memory_format=torch.channels_last))
        logits, points = sample_points(output.logits, batch.labels, self.stride, batch.phase)
        step = Pass(output, batch.labels, logits.log_softmax(1), points, batch.taught)
        losses = {"main": self.weight * self.loss(step.log_p, points)}
        for method in self.methods:
            losses |= method(step)
        return losses
