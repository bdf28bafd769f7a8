"""Losses in which the probability of a group is the sum of the probabilities of its classes.

This needs no extra weights, and it is the baseline that any other use of a hierarchy has to beat (Weber et al.,
"Flattening the Parent Bias", CVPR 2024).
"""

from typing import Any

import torch
from torch import Tensor, nn

from taxoseg.methods.base import IGNORE_INDEX, PixelLoss, node_table, sum_over, upsample, without_autocast
from taxoseg.taxonomy.tree import VOID, Taxonomy


class ClassLoss(PixelLoss):
    """Cross-entropy in which a label may be a group: each pixel contributes -log P(its label).

    It is called as `loss(logits, target)`, with (B, classes, h, w) logits and (B, H, W) node indices.

    Args:
        taxonomy: the class tree.
        ignore_index: the label of pixels that have no class.
        level: if given, each label is first replaced by its ancestor on this level. The top level is 1.
        jaccard: the weight of a soft Jaccard loss that is added to the cross-entropy.
        coarse_labels: whether the target may hold groups. The loss is cheaper if it cannot.
        **options: those of `PixelLoss`.
    """

    lifted: Tensor  # For each label, the node that stands for it on the level.
    members: Tensor  # (nodes, classes): the classes that lie below each such node.
    first: Tensor  # For each such node, the first of those classes.
    judged: Tensor  # (labels, nodes): whether a pixel with that label counts in that node's Jaccard term.

    def __init__(
        self,
        taxonomy: Taxonomy,
        ignore_index: int = IGNORE_INDEX,
        *,
        level: int | None = None,
        jaccard: float = 0,
        coarse_labels: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(ignore_index, **options)
        self.classes, self.jaccard = len(taxonomy), jaccard
        self.labels = len(taxonomy.names) if coarse_labels else len(taxonomy)
        cut = taxonomy if level is None else taxonomy.cut(level)
        names = cut.names if coarse_labels else cut.classes
        self.unsummed = len(taxonomy) if level is None else 0  # So many of the nodes are the classes themselves.
        members = torch.from_numpy(taxonomy.members()[[taxonomy.index[name] for name in names]])
        # A pixel says nothing about a node that lies above or below its label, so it is left out of that node's term.
        judged = (members.float() @ members.float().T == 0) | torch.eye(len(names), dtype=torch.bool)
        self.register_buffer("lifted", node_table(torch.tensor(taxonomy.into(cut)[:-1]).long(), VOID), persistent=False)
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("first", members.byte().argmax(1), persistent=False)
        self.register_buffer("judged", judged if len(names) > len(cut) else None, persistent=False)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """The loss of (B, classes, h, w) logits against a (B, H, W) target, as a scalar."""
        nodes = self.nodes(target, self.labels)
        return self.of(upsample(logits, self.classes, nodes).log_softmax(1), nodes)

    def of(self, log_p: Tensor, nodes: Tensor, p: Tensor | None = None) -> Tensor:
        """The loss of (B, classes, H, W) log-probabilities against a target that `nodes` has read.

        `p` is their exponential, if it is at hand.
        """
        nodes = self.lifted[nodes]
        truth, known = nodes.clamp(min=0), (nodes >= 0).to(log_p.dtype)
        summed = len(self.members) > self.unsummed
        with without_autocast(log_p):
            log_true = log_p.gather(1, self.first[truth][:, None])[:, 0]
            if not summed and not self.jaccard:
                return -self.mean(log_true, known)
            p = (log_p.exp() if p is None else p).flatten(2)
            if summed:
                groups = self.members[self.unsummed :].to(p.dtype).expand(len(p), -1, -1) @ p
                p = torch.cat([p, groups], dim=1) if self.unsummed else groups
                # A sum that underflows has no gradient, so one of its classes stands in for it.
                p_true, tiny = p.gather(1, truth.flatten(1)[:, None]).view_as(truth), torch.finfo(p.dtype).tiny
                log_true = p_true.clamp(min=tiny).log().where(p_true > tiny, log_true)
            loss = -self.mean(log_true, known)
            return loss + self.jaccard * self._soft_jaccard(p, log_true.exp(), truth, known) if self.jaccard else loss

    def _soft_jaccard(self, p: Tensor, p_true: Tensor, truth: Tensor, known: Tensor) -> Tensor:
        """One minus the intersection over the union of probabilities, averaged over the nodes in the batch."""
        if self.judged is not None:
            p = p * self.judged[truth.flatten(1)].mT
        predicted = (p @ known.flatten(1)[..., None]).sum((0, 2))
        area, overlap = (
            torch.zeros_like(predicted).index_add(0, truth.flatten(), x.flatten()) for x in (known, p_true * known)
        )
        area, overlap, predicted = sum_over(self.process_group, torch.stack([area, overlap, predicted]))
        misses = (1 - overlap / (area + predicted - overlap + 1e-6)) * (area > 0)
        return misses.sum() / (area > 0).sum().clamp(min=1)


class TreeLoss(nn.Module):
    """The loss on the classes, plus the same loss on the summed probabilities at each level above them.

    It is called as `loss(logits, target)`, with (B, classes, h, w) logits and (B, H, W) node indices.

    Args:
        taxonomy: the class tree.
        ignore_index: the label of pixels that have no class.
        fine_weight: the weight of the classes.
        level_weight: the weight of each level above them.
        **options: those of `ClassLoss`, such as `jaccard`, and of `PixelLoss`.
    """

    def __init__(
        self,
        taxonomy: Taxonomy,
        ignore_index: int = IGNORE_INDEX,
        *,
        fine_weight: float = 1,
        level_weight: float = 1,
        **options: Any,
    ) -> None:
        super().__init__()
        self.fine_weight, self.level_weight = fine_weight, level_weight
        self.fine = ClassLoss(taxonomy, ignore_index, **options)
        self.levels: Any = nn.ModuleList(
            ClassLoss(taxonomy, ignore_index, level=level, **options) for level in range(1, taxonomy.depth)
        )

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """The loss of (B, classes, h, w) logits against a (B, H, W) target of node indices, as a scalar."""
        return torch.stack(list(self.terms(logits, target).values())).sum()

    def terms(self, logits: Tensor, target: Tensor) -> dict[str, Tensor]:
        """The weighted terms: "fine", then "level1" for the top level, and so on.

        With a `fine_weight` of zero the first is left out, for a loop that has a main loss of its own.
        """
        nodes = self.fine.nodes(target, self.fine.labels)
        log_p = upsample(logits, self.fine.classes, nodes).log_softmax(1)
        p = log_p.exp()
        terms = {f"level{i}": self.level_weight * loss.of(log_p, nodes, p) for i, loss in enumerate(self.levels, 1)}
        return {"fine": self.fine_weight * self.fine.of(log_p, nodes, p), **terms} if self.fine_weight else terms
