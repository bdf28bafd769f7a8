import itertools

import msgspec
import pytest
import torch
from builders import QUICK, batch_of, objective_for
from torch.nn import functional as F

from taxoseg.common.process_group import ONE_PROCESS
from taxoseg.data.pixels.images import Bands
from taxoseg.methods import ClassLoss, TreeLoss
from taxoseg.models.network import Network
from taxoseg.runtime.hardware import Hardware
from taxoseg.taxonomy.tree import Taxonomy
from taxoseg.training.batches.augment import jitter_colours, warp
from taxoseg.training.objective import Objective
from taxoseg.training.optimiser import Muon, Optimiser, _orthogonalise
from taxoseg.training.plan import LossPlan, OptimiserPlan
from taxoseg.training.planning.defaults import architecture
from taxoseg.training.points import sample_points
from taxoseg.training.settings import build_settings
from taxoseg.training.step import Backpropagation

TREE = Taxonomy({"g": None, "a": "g", "b": "g", "c": None}, {0: "a", 1: "b", 2: "c", 3: "g"})
EVERYTHING = "hsnet,dependency,tree"


def test_sampled_points_add_up_to_the_full_size_loss():
    logits, labels = torch.randn(2, 3, 4, 6), torch.randint(3, (2, 32, 48))
    phases = itertools.product([0.1, 0.3, 0.6, 0.9], repeat=2)
    mean = sum(F.cross_entropy(*sample_points(logits, labels, 4, phase)) for phase in phases) / 16
    assert torch.allclose(mean, F.cross_entropy(F.interpolate(logits, (32, 48), mode="bilinear"), labels), atol=1e-5)


def test_a_coarse_label_costs_the_log_of_its_groups_probability():
    p = torch.tensor([[0.2, 0.5, 0.3], [0.1, 0.1, 0.8], [0.3, 0.3, 0.4], [0.3, 0.3, 0.4]]).T[None, :, None]
    loss = ClassLoss(TREE)(p.log(), torch.tensor([[[3, 2, -100, -100]]]))
    assert torch.allclose(loss, -torch.tensor([0.7, 0.8]).log().mean())


def test_soft_jaccard_equals_a_loop():
    log_p, labels = torch.randn(2, 3, 5, 5).log_softmax(1), torch.randint(-1, 2, (2, 5, 5))
    p, valid = log_p.exp(), labels >= 0
    ious = [p[:, k][labels == k].sum() / (p[:, k][valid & (labels != k)].sum() + (labels == k).sum()) for k in (0, 1)]
    extra = ClassLoss(TREE, -1, jaccard=2)(log_p, labels) - ClassLoss(TREE, -1)(log_p, labels)
    assert torch.allclose(extra, 2 * (1 - sum(ious) / 2), atol=1e-5)


def test_a_group_that_is_a_label_has_a_jaccard_term_and_says_nothing_of_its_classes():
    log_p, labels = torch.randn(1, 3, 1, 12).log_softmax(1), torch.arange(12).view(1, 1, 12) % 4
    a, b, c = log_p.exp()[0, :, 0]
    cases = ((a, 0, [1, 2]), (b, 1, [0, 2]), (c, 2, [0, 1, 3]), (a + b, 3, [2]))
    ious = [p[own::4].sum() / (3 + sum(p[other::4].sum() for other in others)) for p, own, others in cases]
    extra = ClassLoss(TREE, jaccard=1)(log_p, labels) - ClassLoss(TREE)(log_p, labels)
    assert torch.allclose(extra, 1 - sum(ious) / 4, atol=1e-5)


def test_the_tree_loss_equals_a_loop_over_levels_and_pixels():
    parents = {"top": None, "mid": "top", "a": "mid", "b": "mid", "c": "top", "other": None, "d": "other", "e": None}
    tree, logits = Taxonomy(parents), torch.randn(2, 5, 2, 3)
    target = torch.tensor([*range(8), 255])[torch.randperm(48).view(2, 4, 6) % 9]
    p = F.interpolate(logits, (4, 6), mode="bilinear").softmax(1)

    def path(name):
        return [*path(parents[name]), name] if name else []

    expected = {}
    for term, level, weight in (("fine", 3, 2), ("level1", 1, 3), ("level2", 2, 3)):
        costs = []
        for b, y, x in (target != 255).nonzero():
            node = path(tree.names[target[b, y, x]])[:level][-1]
            costs.append(-sum(p[b, k, y, x] for k, name in enumerate(tree.classes) if node in path(name)).log())
        expected[term] = weight * sum(costs) / len(costs)
    criterion = TreeLoss(tree, ignore_index=255, fine_weight=2, level_weight=3)
    torch.testing.assert_close(criterion.terms(logits, target), expected)
    assert torch.allclose(criterion(logits, target), sum(expected.values()))


def test_the_tree_method_adds_the_loss_of_summed_probabilities(data):
    objective, _ = objective_for(data, method="tree", jaccard=0, loss_stride=1)
    batch = batch_of()
    p = F.interpolate(objective.eval().network(batch.pixels).logits, (64, 64), mode="bilinear").softmax(1)
    groups = torch.stack([p[:, 0] + p[:, 3], p[:, 1] + p[:, 4], p[:, 2]], 1)
    truth = torch.tensor([0, 1, 2, 0, 1, -1, -1])[batch.labels.long()]
    assert torch.allclose(objective(batch)["level1"], F.nll_loss(groups.log(), truth, ignore_index=-1), atol=1e-5)


@pytest.mark.parametrize("head", ["light", "psp", "ccnet"])
@pytest.mark.parametrize(("count", "fill"), [(1, None), (2, -1), (2, -2)], ids=["one image", "all void", "all padding"])
def test_losses_and_gradients_stay_finite(data, head, count, fill):
    objective, _ = objective_for(data, model=f"test_resnet/{head}", method=EVERYTHING)
    batch = batch_of(count)
    if fill:
        batch.labels.fill_(fill)
    total = sum(objective(batch).values())
    total.backward()
    assert total.isfinite()
    assert (objective(batch)["main"] == 0) == bool(fill)
    assert all(p.grad.isfinite().all() for p in objective.parameters() if p.grad is not None)


@pytest.mark.parametrize("head", ["light", "psp", "ccnet"])
def test_a_step_never_reads_a_value_back_from_the_device(data, head):
    """Tensors on the meta device have no values, so anything that would wait for one fails."""
    objective, _ = objective_for(data, model=f"test_resnet/{head}", method=EVERYTHING)
    batch, draws = batch_of(), torch.ones(2, 5, device="meta")
    pixels, labels = warp(batch.pixels.to("meta"), batch.labels.to("meta"), (32, 32), draws[:, 0], draws[:, 1])
    losses = objective.to("meta")(batch._replace(pixels=jitter_colours(pixels, draws[:, 2:]), labels=labels))
    sum(losses.values()).backward()
    assert objective.network.classify.split[0].weight.grad.is_meta


@pytest.mark.parametrize("optimiser", ["muon", "adamw", "sgd"])
def test_each_optimiser_lowers_the_loss(data, optimiser):
    objective, plan = objective_for(data, optimiser=optimiser)
    stepper = Optimiser(objective, plan.optimiser, Hardware(torch.device("cpu"), bf16=False))
    gradients, losses = Backpropagation(objective, plan.step, ONE_PROCESS), []
    for step in range(15):
        losses.append(gradients(batch_of(), step)["main"])
        stepper.step(0.1)
    assert losses[-1] < 0.8 * losses[0]
    for name, value in stepper.state().items():  # as checkpoints hold it
        assert value.shape in ((), objective.get_parameter(name.rpartition("/")[0]).shape), name


def test_muon_evens_out_the_singular_values():
    values = torch.linalg.svdvals(_orthogonalise(torch.randn(40, 20) * torch.logspace(0, 1, 20)))
    assert values.min() > 0.6
    assert values.max() < 1.3


def many_classes(method):
    """An objective and its optimiser, with so many classes that no layer is too thin for Muon."""
    tree = Taxonomy({name: parent for g in "abcdefghijklmnop" for name, parent in ((g, None), (f"{g}1", g))})
    changes = {**QUICK, "method": method, "dependency": {"channels": 16, "gwconvs": 0}, "loss_stride": 4}
    settings = build_settings(None, changes)
    network = Network(architecture(settings, tree), len(tree), Bands())
    hardware = Hardware(torch.device("cpu"), bf16=False)
    objective = Objective(network, tree, msgspec.convert(settings, LossPlan, from_attributes=True), hardware)
    plan = OptimiserPlan("muon", 0.01, backbone_lr=1, layer_decay=1, weight_decay=0, warmup=0, power=1)
    return hardware.place(objective), Optimiser(objective, plan, hardware)


def step_with_noise(objective, optimiser):
    for parameter in objective.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimiser.step(0)


@pytest.mark.parametrize(
    ("method", "hidden"),
    [("flat", set()), ("hsnet,dependency", {"classify.split.0", "classify.intra.0.conv", "classify.intra.1.conv"})],
)
def test_muon_takes_the_hidden_layers_and_none_that_gives_logits(method, hidden):
    step_with_noise(*(pair := many_classes(method)))
    taken = {name.removesuffix(".weight/momentum") for name in pair[1].state() if name.endswith("/momentum")}
    hidden |= {"detail.unfold", "detail.stem.3", "detail.refine.0"}
    assert {name for name in taken if not name.startswith("network.head.")} == {f"network.{name}" for name in hidden}


def test_muon_moves_each_group_of_a_grouped_kernel_as_if_it_stood_alone():
    objective, optimiser = many_classes("dependency")
    weight = objective.network.classify.intra[0].conv.weight
    before, weight.grad = weight.detach().clone(), torch.randn_like(weight)
    weight.grad[:16] *= 100
    parts = [torch.zeros_like(part) for part in weight.split(16)]
    for part, gradient in zip(parts, weight.grad.split(16)):
        part.grad = gradient.clone()
    Muon([{"params": parts, "lr": 0.01, "weight_decay": 0, "blocks": 1}], torch.float32).step()
    optimiser.step(0)
    torch.testing.assert_close(weight.detach() - before, torch.cat(parts), atol=1e-6, rtol=1e-3)


def test_a_checkpoint_from_when_muon_had_the_output_layer_goes_on():
    objective, old = many_classes("flat")
    step_with_noise(objective, old)
    layer, kept = "network.classify.weight", "network.detail.unfold.weight/momentum"
    state = {name: value for name, value in old.state().items() if not name.startswith(layer)}
    new = Optimiser(objective, old.plan, objective.hardware)
    new.restore(state | {f"{layer}/momentum": torch.ones(16, 32, 1, 1)})
    assert torch.equal(new.state()[kept], state[kept])
    before = objective.get_parameter(layer).detach().clone()
    step_with_noise(objective, new)
    assert new.state().keys() == old.state().keys()
    assert (objective.get_parameter(layer) - before).abs().median().item() == pytest.approx(0.01, rel=1e-3)


def test_each_image_gets_its_own_zoom_and_mirror_and_its_labels_follow():
    labels = torch.arange(4, dtype=torch.int16).repeat_interleave(8).expand(3, 32, 32)
    zoom, mirror = torch.tensor([1, 0.5, 2]), torch.tensor([-1, 1, 1])
    pixels, moved = warp(labels[:, None] * 50, labels, (32, 32), zoom, mirror)
    assert torch.equal(moved[0], labels[0].flip(1))
    assert moved[1, 0].tolist() == [0] * 4 + [1] * 4 + [2] * 4 + [3] * 4 + [-2] * 16
    assert moved[2, 0].tolist() == [0] * 16 + [1] * 16
    assert ((pixels[:, 0] - 50 * moved).abs()[moved >= 0] < 25).all()


def test_a_group_whose_probability_underflows_still_has_a_loss_and_a_gradient():
    logits = torch.tensor([0, 0, 500.0]).view(1, 3, 1, 1).requires_grad_()
    loss = ClassLoss(TREE)(logits, torch.tensor([[[TREE.index["g"]]]]))
    loss.backward()
    assert loss.item() == pytest.approx(500, abs=1)
    assert logits.grad.flatten().tolist() == [-1, 0, 1]


@pytest.mark.parametrize("rank", [1, 5, 32])
def test_a_wide_matrix_is_orthogonalised_at_once_as_it_is_step_by_step(rank):
    torch.manual_seed(rank)
    matrix = torch.randn(2, 32, rank) @ torch.randn(2, rank, 288)
    exact = _orthogonalise(matrix.double())
    assert (_orthogonalise(matrix) - exact).norm() < 0.01 * exact.norm()
