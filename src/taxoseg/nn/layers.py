"""Small pieces that the networks share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class BatchNorm(nn.BatchNorm2d):
    """Batch norm that also takes one value per channel, as a pooled map at a batch of one has."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.numel() == x.shape[1]:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(x)


class _Depthwise(nn.Conv2d):
    """On a Zen 5, a strided or wide one's gradients take up to 50 times as long in bf16 as in fp32."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and torch.is_autocast_enabled("cpu")):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).bfloat16()


def train_depthwise_in_fp32(model: nn.Module) -> None:
    for conv in model.modules():
        if (
            type(conv) is nn.Conv2d
            and 1 < conv.groups == conv.in_channels
            and max(*conv.kernel_size, 2 * conv.stride[0]) > 3
        ):
            conv.__class__ = _Depthwise


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, groups=groups, bias=False)
    return nn.Sequential(conv, BatchNorm(outputs), nn.ReLU(inplace=True))


def resize(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if x.shape[-2:] == shape else F.interpolate(x, shape, mode="bilinear", align_corners=False)


def bilinear_matrix(old: int, new: int, at: Tensor) -> Tensor:
    """(len(at), old): the weights that give positions `at` of a line resized from `old` to `new` points."""
    source = ((at + 0.5) * old / new - 0.5).clamp(0, old - 1)
    return (1 - (source[:, None] - torch.arange(old, device=at.device)).abs()).clamp(min=0)
