import copy
import itertools

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from taxoseg import InputError
from taxoseg.data.pixels.images import Bands
from taxoseg.inference.metadata import Architecture, Reasoning
from taxoseg.models.backbone import Backbone
from taxoseg.models.folding import folded
from taxoseg.models.heads.ccnet import CrissCross, CrissCrossAttention
from taxoseg.models.heads.psp import BINS, PyramidPooling
from taxoseg.models.kernels import choose_kernels
from taxoseg.models.network import HEADS, Network
from taxoseg.runtime.hardware import Hardware


def check_contract(network, classes=3):
    """Any size on the grid, a batch of one, and a finite gradient for every weight of the head."""
    unit = network.backbone.multiple
    for batch, height, width in ((1, 2 * unit, 3 * unit), (2, 5 * unit, 2 * unit)):
        logits = network(torch.rand(batch, 3, height, width) * 255).logits
        assert logits.shape == (batch, classes, height // network.stride, width // network.stride)
    logits.square().sum().backward()
    assert all(p.grad.isfinite().all() for p in network.head.parameters())


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("reasoning", [None, Reasoning(4, 2, True, True, True, False)], ids=["flat", "dependency"])
def test_every_head_keeps_the_contract(backbone, head, reasoning):
    check_contract(Network(Architecture(backbone, head, 32, 8, reasoning=reasoning), 3, Bands()))


@pytest.mark.parametrize(
    "backbone",
    ["test_convnext", "mobilenetv3_small_050", "swin_tiny_patch4_window7_224", "pvt_v2_b0", "maxvit_pico_rw_256"],
)
def test_backbones_of_every_kind_keep_the_contract(backbone):
    check_contract(Network(Architecture(backbone, "psp", 32, 16), 3, Bands()))


@pytest.mark.parametrize("name", ["test_vit", "mobilenetv3_small_050", "test_resnet"])
def test_own_weights_load_in_silence_and_another_models_are_refused(name, tmp_path, caplog):
    for own in (name, "test_convnext"):
        save_file(timm.create_model(own).state_dict(), tmp_path / f"{own}.safetensors")
    Backbone(name, 3, 32, tmp_path / f"{name}.safetensors")
    assert not caplog.records
    with pytest.raises(InputError, match="can't be built from"):
        Backbone(name, 3, 32, tmp_path / "test_convnext.safetensors")


def with_statistics(network):
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for values in (module.weight.data, module.bias.data, module.running_mean, module.running_var):
                values.uniform_(0.5, 1)
    return network.eval()


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet", "test_vit"])
def test_a_folded_network_answers_the_same_with_no_batch_norm(backbone, monkeypatch):
    torch.manual_seed(0)
    spec = Architecture(backbone, "fcn", 32, 16, reasoning=Reasoning(4, 2, True, True, True, False))
    network, pixels = with_statistics(Network(spec, 3, Bands())), torch.rand(1, 3, 96, 64) * 255
    network.classify.inter[0].conv.graph.uniform_()
    expected, lean = network(pixels).logits, folded(network)
    monkeypatch.delattr(F, "batch_norm")
    assert torch.allclose(lean(pixels).logits, expected, atol=1e-3 * expected.std().item())


def test_a_convolution_whose_raw_output_is_also_used_is_not_folded():
    class Shared(torch.nn.Sequential):
        def forward(self, x):
            return self[1](raw := self[0](x)) + raw

    network, pixels = Network(Architecture("test_resnet", "fcn", 32, 16), 3, Bands()), torch.rand(1, 3, 64, 64) * 255
    network.classify = Shared(network.classify, torch.nn.BatchNorm2d(3))
    assert torch.equal(folded(with_statistics(network))(pixels).logits, network(pixels).logits)


def test_dinov2_weights_load_with_wider_patches_and_more_bands(tmp_path):
    name = "vit_small_patch14_dinov2"
    original = timm.create_model(name)
    save_file(original.state_dict(), tmp_path / "w.safetensors")
    backbone = Backbone(name, 5, 32, tmp_path / "w.safetensors")
    assert backbone.strides == [16, 16, 16]
    assert torch.equal(backbone.model.transformer.blocks[7].attn.qkv.weight, original.blocks[7].attn.qkv.weight)


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (7, 13), (12, 12)])
def test_folded_pyramid_pooling_equals_the_plain_one(shape):
    head = PyramidPooling([16], 8).double().eval()
    x = torch.randn(2, 16, *shape, dtype=torch.float64)
    pooled = [branch(F.adaptive_avg_pool2d(x, n)) for n, branch in zip(BINS, head.branches)]
    stack = torch.cat([x, *(F.interpolate(y, shape, mode="bilinear") for y in pooled)], 1)
    kernels = [conv.weight.view(3, 3, 8, 4).permute(2, 3, 0, 1) for conv in head.fuse_pooled]
    plain = head.finish(F.conv2d(stack, torch.cat([head.fuse.weight, *kernels], 1), padding=1))
    assert torch.allclose(head([x]), plain, atol=1e-12)


def test_criss_cross_attention_equals_a_loop():
    attention = CrissCrossAttention(16).double()
    attention.gain.data.fill_(0.7)
    x = torch.randn(1, 16, 4, 5, dtype=torch.float64)
    q, k, v = (conv(x)[0] for conv in (attention.query, attention.key, attention.value))
    expected = x.clone()
    for y, u in itertools.product(range(4), range(5)):
        cross = [(i, j) for i, j in itertools.product(range(4), range(5)) if i == y or j == u]
        weights = torch.stack([q[:, y, u] @ k[:, i, j] for i, j in cross]).softmax(0)
        expected[0, :, y, u] += 0.7 * sum(weight * v[:, i, j] for weight, (i, j) in zip(weights, cross))
    assert torch.allclose(attention(x), expected, atol=1e-6)


def test_two_recurrences_reach_the_far_corner():
    torch.manual_seed(0)
    head = CrissCross([8], 16).eval()
    head.attention.gain.data.fill_(1)
    x = torch.randn(1, 8, 16, 16, requires_grad=True)
    head([x])[0, :, 0, 0].sum().backward()
    assert x.grad[0, :, -1, -1].abs().sum() > 0


def test_attention_head_by_head_equals_the_fused_kernel():
    q, k, v = torch.randn(3, 2, 3, 300, 16).bfloat16()
    with Hardware(torch.device("cpu"), bf16=True).inference():
        ours = F.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=0.0)
    assert torch.allclose(ours.float(), F.scaled_dot_product_attention(q.float(), k.float(), v.float()), atol=0.03)


@pytest.mark.parametrize("options", [{"kernel_size": 1}, {"kernel_size": 5, "groups": 192}])
def test_the_cpu_kernels_give_the_gradients_of_plain_convolutions(options):
    torch.manual_seed(0)
    plain, x, found = torch.nn.Conv2d(192, 192, **options), torch.randn(2, 192, 7, 9, requires_grad=True), []
    choose_kernels(model := torch.nn.Sequential(copy.deepcopy(plain)))
    chosen = model[0]
    assert type(chosen) is not type(plain)
    for conv in (plain, chosen):
        with torch.autocast("cpu", enabled=conv is chosen):
            y = conv(x).float()
        found.append([y, *torch.autograd.grad(y.square().sum(), (x, *conv.parameters()))])
    for expected, got in zip(*found):
        assert (got - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("seed", range(12))
def test_a_dilated_depthwise_convolution_trains_as_the_plain_one_does(seed):
    torch.manual_seed(seed)
    rate, stride, tall, wide, top, left = (
        int(torch.randint(*r, ())) for r in ((2, 5), (1, 3), *[(17, 23)] * 2, *[(0, 9)] * 2)
    )
    plain = torch.nn.Conv2d(4, 8, (3, 5), stride if seed % 4 == 0 else 1, (top, left), rate, groups=4).double()
    choose_kernels(model := torch.nn.Sequential(copy.deepcopy(plain)))
    assert type(model[0]) is not type(plain)
    x = torch.randn(2, 4, tall, wide, dtype=torch.double, requires_grad=True)
    expected, got = (
        [y := conv(x), *torch.autograd.grad(y.square().sum(), (x, *conv.parameters()))] for conv in (plain, model)
    )
    torch.testing.assert_close(got, expected)
