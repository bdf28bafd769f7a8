"""A gate that lets each group's probability go to those of its classes that the image surely holds."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from taxoseg.common.errors import InputError
from taxoseg.methods.base import without_autocast
from taxoseg.taxonomy.tree import Taxonomy

POWER = 8.0


class SiblingGate(nn.Module):
    """Turn down each class that is likely nowhere in the image, in favour of the others in its top-level group.

    A model that can't tell a coat from a jacket paints patches of both on one garment. The gate weighs each class by
    its highest probability in the image, raised to `power`, and scales the result so that every group keeps its
    probability at every pixel. It has no weights, and does nothing in training mode.

    Args:
        groups: the class tree, or the number of each class's group.
        power: how hard the gate is. At 0 it changes nothing.
    """

    order: Tensor  # the classes, group by group
    places: Tensor  # where each class is in that order

    def __init__(self, groups: Taxonomy | Sequence[int], power: float = POWER) -> None:
        super().__init__()
        group_of = torch.tensor(top_groups(groups) if isinstance(groups, Taxonomy) else groups)
        self.power, self.sizes = power, group_of.unique(return_counts=True)[1].tolist()
        self.register_buffer("order", group_of.argsort(stable=True), persistent=False)
        self.register_buffer("places", self.order.argsort(), persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        """From (B, classes, h, w) logits to the same, in fp32 at least."""
        if logits.ndim != 4 or logits.shape[1] != sum(self.sizes):
            raise InputError(f"The logits must be (B, {sum(self.sizes)}, h, w), not {tuple(logits.shape)}.")
        if self.training:
            return logits
        with without_autocast(logits):
            x = logits.to(torch.promote_types(logits.dtype, torch.float32)).contiguous().index_select(1, self.order)
            log_weights = self.power * x.log_softmax(1).amax((2, 3), keepdim=True)
            parts = zip(x.split(self.sizes, 1), log_weights.split(self.sizes, 1))
            gated = [_shared_out(*part) if size > 1 else part[0] for size, part in zip(self.sizes, parts)]
            return torch.cat(gated, 1).index_select(1, self.places)


def _shared_out(logits: Tensor, log_weights: Tensor) -> Tensor:
    total = logits[:, :1] - logits.log_softmax(1)[:, :1]  # logsumexp, which some engines compute with an overflow
    return total + (logits + log_weights).log_softmax(1)


def top_groups(taxonomy: Taxonomy) -> tuple[int, ...]:
    """For each class, its node on the top level."""
    return tuple(taxonomy.at_level(1)[: len(taxonomy)].tolist())
