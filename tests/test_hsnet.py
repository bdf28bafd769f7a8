"""HSNet against loops written from the paper's sections 3.1 to 3.3."""

import itertools

import pytest
import torch
from builders import QUICK, batch_of, objective_for
from safetensors.torch import load_file
from torch.nn import functional as F

import taxoseg
from taxoseg.training.hsnet import c2f, f2c

PARENT = torch.tensor([0, 1, 2, 0, 1])
MEMBERS = [[0, 3], [1, 4], [2]]


def naive_c2f(h_c, conv, coarse_truth):
    out = torch.zeros(len(h_c), 5, *h_c.shape[2:])
    for group, members in enumerate(MEMBERS):
        own = F.conv2d(h_c, conv.weight[members], conv.bias[members], padding=1).softmax(1)
        out[:, members] = own * (coarse_truth == group)[:, None]
    return out


def naive_f2c(h_f, reduce=max):
    out = torch.zeros(len(h_f), 3, *h_f.shape[2:])
    for b, group, y, x in itertools.product(*map(range, out.shape)):
        out[b, group, y, x] = reduce([h_f[b, member, y, x] for member in MEMBERS[group]])
    return out


def test_c2f():
    h_c, conv, truth = torch.randn(2, 3, 4, 5), torch.nn.Conv2d(3, 5, 3, padding=1), torch.randint(3, (2, 4, 5))
    assert torch.allclose(c2f(conv(h_c), PARENT, truth).exp(), naive_c2f(h_c, conv, truth), atol=1e-6)


@pytest.mark.parametrize(("name", "reduce"), [("max", max), ("mean", lambda values: sum(values) / len(values))])
def test_f2c(name, reduce):
    h_f = torch.randn(2, 5, 3, 4) - 3
    assert torch.allclose(f2c(h_f, PARENT, 3, name), naive_f2c(h_f, reduce), atol=1e-6)


@pytest.mark.parametrize("compare", ["probabilities", "logits"])
@pytest.mark.parametrize("distance", ["l1", "l2"])
def test_the_four_losses(data, compare, distance):
    weights = {"fine_weight": 2, "coarse_weight": 3, "forward_weight": 5, "backward_weight": 7}
    options = {"compare": compare, "distance": distance, **weights}
    objective, _ = objective_for(
        data, model="test_resnet/psp", method="hsnet", output_stride=8, jaccard=0, loss_stride=1, hsnet=options
    )
    batch, (hsnet,) = batch_of(), objective.methods
    output = objective.eval().network(batch.pixels)
    h_f, h_c = output.logits, hsnet.coarse_head(output.middle)
    fine = batch.labels.long().clamp(min=-1)
    coarse = torch.tensor([*PARENT, -1])[fine[:, 4::8, 4::8]]
    read = (lambda x: x.softmax(1)) if compare == "probabilities" else (lambda x: x)

    def gap(a, b):
        each = ((a - b).abs() ** int(distance[1])).permute(0, 2, 3, 1)[coarse >= 0]
        return each.sum(1).mean() if compare == "probabilities" else each.mean()

    expected = {
        "main": 2 * F.cross_entropy(F.interpolate(h_f, (64, 64), mode="bilinear"), fine, ignore_index=-1),
        "coarse": 3 * F.cross_entropy(h_c, coarse, ignore_index=-1),
        "forward": 5 * gap(read(h_f), naive_c2f(h_c, hsnet.c2f, coarse)),
        "backward": 7 * gap(read(h_c), read(naive_f2c(h_f))),
    }
    torch.testing.assert_close(objective(batch), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("stop", "c2f_learns", "head_learns"), [("none", 1, 1), ("modules", 0, 1), ("network", 1, 0)])
def test_a_stopped_gradient_stops(data, stop, c2f_learns, head_learns):
    objective, _ = objective_for(data, method="hsnet", hsnet={"stop_gradient": stop})
    objective(batch_of())["forward"].backward()
    assert (objective.methods[0].c2f.weight.grad is not None) == c2f_learns
    assert (objective.network.classify.weight.grad is not None) == head_learns


def test_with_the_bottleneck_all_later_stages_see_only_h_c(data):
    objective, _ = objective_for(data, model="test_resnet/psp", method="hsnet", hsnet={"bottleneck": True})
    network, pixels = objective.eval().network, batch_of().pixels
    assert network(pixels).middle.shape[1] == 3
    network.bottleneck[0].weight.data.zero_()
    first, second = network(pixels).logits
    assert torch.allclose(first, second, atol=1e-5)


def test_the_stored_model_has_exactly_the_flat_ones_tensors(data, tmp_path):
    shapes = []
    for method in ("flat", "hsnet"):
        taxoseg.train(data, tmp_path / method, **{**QUICK, "model": "resnet18/psp", "method": method})
        shapes.append({name: t.shape for name, t in load_file(tmp_path / method / "model.safetensors").items()})
    assert shapes[0] == shapes[1]
