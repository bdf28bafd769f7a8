"""Losses over the nodes of a taxonomy. Nothing here has a shape that depends on the labels."""

import numpy as np
import torch
from torch import Tensor, nn

from taxoseg.nn.distributed import over_ranks
from taxoseg.nn.layers import bilinear_matrix
from taxoseg.taxonomy import VOID, Taxonomy


def node_table(rows: np.ndarray, void: object, padding: object) -> Tensor:
    """A table with a row for each node, which labels can index directly, PADDING and VOID included."""
    last = [np.broadcast_to(np.asarray(row, rows.dtype), rows.shape[1:]) for row in (padding, void)]
    return torch.from_numpy(np.concatenate([rows, np.stack(last)]))


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean where `mask` holds in the whole team's batch, and zero, not NaN, if it holds nowhere."""
    total, count = over_ranks(torch.stack([(values * mask).sum(), mask.sum()]))
    return total / count.clamp(min=1)


def _offsets(labels: Tensor, stride: int, phase: tuple[float, float]) -> list[int]:
    return [int(share * min(stride, side)) for share, side in zip(phase, labels.shape[1:])]


def points_of(labels: Tensor, stride: int, phase: tuple[float, float]) -> Tensor:
    top, left = _offsets(labels, stride, phase)
    return labels[:, top::stride, left::stride]


def sample_points(logits: Tensor, labels: Tensor, stride: int, phase: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """Every `stride`-th pixel's label, and the logits that bilinear upsampling gives that very pixel.

    With a random `phase` this is an unbiased sample of the full-size loss, at a fraction of its cost.
    """
    rows, columns = (
        bilinear_matrix(old, new, torch.arange(start, new, stride, device=logits.device)).to(logits.dtype)
        for old, new, start in zip(logits.shape[2:], labels.shape[1:], _offsets(labels, stride, phase))
    )
    return (rows @ (logits.contiguous() @ columns.T)).float(), points_of(labels, stride, phase).long()


class ClassLoss(nn.Module):
    """Cross-entropy, plus soft Jaccard, over the classes of `taxonomy` cut at `level`.

    A pixel labelled with a group above those classes contributes -log P(group). Such a group gets a Jaccard term of
    its own. A node's term leaves out the pixels that are labelled above or below it.
    """

    nodes: Tensor
    groups: Tensor
    counted: Tensor

    def __init__(self, taxonomy: Taxonomy, level: int | None = None, jaccard: float = 0) -> None:
        super().__init__()
        self.taxonomy = taxonomy if level is None else taxonomy.cut(level)
        self.jaccard = jaccard
        into = taxonomy.into(self.taxonomy)
        self.register_buffer("nodes", node_table(into[:-1].astype(np.int64), VOID, VOID))
        members = torch.from_numpy(self.taxonomy.members()).float()
        counted = (members @ members.T == 0).numpy() | np.eye(len(members), dtype=bool)
        self.register_buffer("groups", members[len(self.taxonomy) :])
        self.register_buffer("counted", node_table(counted, False, False), persistent=False)
        self.coarse_labels = any(into[taxonomy.node(name)] >= len(self.taxonomy) for name in taxonomy.labels.values())

    def forward(self, log_p: Tensor, labels: Tensor) -> Tensor:
        """(B, classes, H, W) log-probabilities, and (B, H, W) nodes of the whole taxonomy."""
        if self.coarse_labels:
            log_p = torch.cat([log_p, log_sums(log_p.exp(), self.groups)], dim=1)
        nodes, count = self.nodes[labels], log_p.shape[1]
        place, known = nodes.clamp(0, count - 1), (nodes >= 0).to(log_p.dtype)
        true = log_p.gather(1, place[:, None])[:, 0]
        loss = -masked_mean(true, known)
        if not self.jaccard:
            return loss
        p = log_p.exp() * self.counted[nodes].permute(0, 3, 1, 2) if self.coarse_labels else log_p.exp()
        area, overlap = (
            p.new_zeros(count).index_add(0, place.flatten(), x.flatten()) for x in (known, true.exp() * known)
        )
        predicted = (p.flatten(2) @ known.flatten(1)[..., None]).sum((0, 2))
        area, overlap, predicted = over_ranks(torch.stack([area, overlap, predicted]))
        misses = (1 - overlap / (area + predicted - overlap + 1e-6)) * (area > 0)
        return loss + self.jaccard * misses.sum() / (area > 0).sum().clamp(min=1)


def log_sums(p: Tensor, members: Tensor) -> Tensor:
    """The log-probabilities of the nodes whose classes the rows of `members` mark."""
    return ((members @ p.flatten(2)).unflatten(2, p.shape[2:]) + 1e-12).log()
