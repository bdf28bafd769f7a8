import itertools

import numpy as np
import pytest
import torch
from builders import batch_of, objective_for
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from taxoseg.card import Reasoning
from taxoseg.data.graphs import Contacts, shuffle_graph
from taxoseg.nn.dependency import DependencyReasoning, GraphConv, PlainReasoning, default_channels

SPEC = Reasoning(channels=4, gwconvs=1, intra=True, presence=True, residual=False, plain=False)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_gwconv_equals_a_loop():
    conv, x = GraphConv(3, 2), torch.randn(2, 6, 5, 7)
    conv.graph.copy_(torch.rand(3, 3))
    part = [slice(2 * i, 2 * i + 2) for i in range(3)]
    rows = [
        sum(conv.graph[i, j] * F.conv2d(x[:, part[j]], conv.weight[part[i], part[j]], padding=1) for j in range(3))
        for i in range(3)
    ]
    assert torch.allclose(conv(x), torch.cat(rows, 1), atol=1e-5)


@given(st.integers(0, 1000))
def test_graphs_equal_a_loop(seed):
    rng = np.random.default_rng(seed)
    masks = [rng.choice(rng.choice(range(-1, 5), 3), rng.integers(1, 6, 2)) for _ in range(4)]  # 4 is a group
    holding, touching, boundary = np.zeros(5), np.zeros((5, 5)), np.zeros((5, 5))
    for mask in masks:
        sides = np.zeros((5, 5))
        for (y, x), (dy, dx) in itertools.product(np.ndindex(mask.shape), [(0, 1), (1, 0), (0, -1), (-1, 0)]):
            if 0 <= y + dy < mask.shape[0] and 0 <= x + dx < mask.shape[1]:
                i, j = mask[y, x], mask[y + dy, x + dx]
                if i != j and 4 not in (i, j):
                    sides[i, j] += 1  # void, as -1, lands on the background's index
        holding[list(set(mask.ravel()) - {4})] += 1
        touching += sides > 0
        boundary += sides
    conn = touching / np.maximum(holding, 1)[:, None] + np.eye(5)
    edge = boundary / np.maximum(boundary.sum(1), 1)[:, None] + np.eye(5)
    means = {"arithmetic": (conn + edge) / 2, "geometric": (conn * edge) ** 0.5}
    expected = {"conn": conn, "edge": edge, "quadratic": ((conn**2 + edge**2) / 2) ** 0.5, **means}
    contacts = Contacts(4)
    for mask in masks:
        contacts.add(mask)
    for kind, graph in expected.items():
        assert np.allclose(contacts.graph(kind), graph), kind


def test_a_shuffled_graph_keeps_its_weights_and_its_diagonal():
    graph = np.random.default_rng(0).random((6, 6))
    np.fill_diagonal(graph, 1)
    shuffled = shuffle_graph(graph, 0)
    assert sorted(shuffled.ravel()) == sorted(graph.ravel())
    assert (shuffled.diagonal() == 1).all()
    assert not np.allclose(shuffled, graph)


def groups_reached(module, output):
    """Which groups of the first convolution get a gradient from `output`."""
    (gradient,) = torch.autograd.grad(output.square().sum(), module.split[0].weight, retain_graph=True)
    return np.flatnonzero(gradient.view(4, -1).abs().sum(1)).tolist()


def test_auxiliary_branches_keep_the_groups_apart_and_the_main_one_does_not():
    module = DependencyReasoning(8, 3, SPEC)
    logits, evidence = module(torch.randn(2, 8, 6, 6))
    for k in range(4):
        assert groups_reached(module, evidence.masks[:, k]) == [k]
        assert groups_reached(module, evidence.presence[:, k]) == [k]
    assert groups_reached(module, logits[:, 0]) == [0, 1, 2, 3]


def test_a_group_hears_only_those_that_it_depends_on():
    module = DependencyReasoning(8, 3, SPEC)
    module.inter[0].conv.graph.copy_(torch.eye(4))[0, 2] = 0.5
    mixed = module.inter(module.intra(module.split(torch.randn(2, 8, 6, 6))))
    assert groups_reached(module, mixed[:, :4]) == [0, 2]
    assert groups_reached(module, mixed[:, 8:12]) == [2]


def test_a_class_thought_absent_is_switched_off():
    module = DependencyReasoning(8, 3, SPEC)
    module.presence.bias.data.fill_(-1e4)
    logits, _ = module(torch.randn(2, 8, 6, 6))
    assert torch.allclose(logits, module.classify.bias.view(1, 3, 1, 1).expand_as(logits))


def test_the_two_losses_equal_a_loop(data):
    options = {"seg_weight": 2, "presence_weight": 3}
    objective, _ = objective_for(
        data, model="test_resnet/fcn", method="dependency", output_stride=8, loss_stride=1, dependency=options
    )
    batch = batch_of()
    evidence = objective.eval().network(batch.pixels).evidence
    small, terms, present = batch.labels[:, 4::8, 4::8], [], []
    for k, label in enumerate([0, 1, 2, 3, 4, -1]):
        known = small >= min(label, 0)
        each = F.binary_cross_entropy_with_logits(evidence.masks[:, k], (small == label).float(), reduction="none")
        terms.append(each[known])
        present.append((batch.labels == label).flatten(1).any(1).float())
    losses = objective(batch)
    assert torch.allclose(losses["seg"], 2 * torch.cat(terms).mean())
    presence = F.binary_cross_entropy_with_logits(evidence.presence, torch.stack(present, 1))
    assert torch.allclose(losses["presence"], 3 * presence)


@pytest.mark.parametrize("classes", [2, 19, 59, 150])
def test_the_cost_holds_with_many_classes_and_the_baseline_matches_it(classes):
    spec = Reasoning(default_channels(classes), 2, True, True, True, False)
    size = count(DependencyReasoning(256, classes, spec))
    assert size < 7e6
    assert count(PlainReasoning(256, classes, spec)) == pytest.approx(size, rel=0.02)
