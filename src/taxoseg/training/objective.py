"""The network together with everything that exists only to train it."""

from collections.abc import Callable

from torch import nn

from taxoseg.nn.hardware import Hardware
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


class Objective(nn.Module):
    def __init__(self, setup: Setup, hardware: Hardware) -> None:
        super().__init__()
        settings = setup.settings
        self.network, self.hardware = setup.network, hardware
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
            output = self.network(batch.pixels, batch.taps)
        logits, points = sample_points(output.logits, batch.labels, self.stride, batch.phase)
        step = Pass(output, batch.labels, logits.log_softmax(1), points, batch.taught)
        losses = {"main": self.weight * self.loss(step.log_p, points)}
        for method in self.methods:
            losses |= method(step)
        return losses
