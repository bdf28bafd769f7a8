"""Convolutions that train faster in another form on a CPU. The figures for bf16 are from a Zen 5."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from taxoseg.models.layers import conv_like, replace_modules


def choose_kernels(model: nn.Module) -> None:
    """Replace the convolutions that have a faster form. Tensors and their names stay as they are."""
    replace_modules(model, _faster)


def _faster(conv: nn.Module) -> nn.Module:
    if type(conv) is not nn.Conv2d:
        return conv
    if 1 < conv.groups == conv.in_channels and max(*conv.kernel_size, 2 * conv.stride[0], 2 * conv.dilation[0]) > 3:
        return conv_like(_Depthwise, conv)
    pointwise = conv.kernel_size == conv.stride == (1, 1) and conv.groups == 1 and conv.padding == (0, 0)
    return conv_like(_Pointwise, conv) if pointwise and min(conv.in_channels, conv.out_channels) >= 192 else conv


def _trains_in_bf16(module: nn.Module, x: Tensor) -> bool:
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return module.training and x.is_cpu and autocast


class _Depthwise(nn.Conv2d):
    """A strided or wide one's gradients take up to 50 times as long in bf16 as in fp32.

    A dilated one takes three times as long as a plain one over each of the interleaved grids that it reads.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        if not _trains_in_bf16(self, x):
            return self._convolve(x)
        with torch.autocast("cpu", enabled=False):
            return self._convolve(x.float()).bfloat16()

    def _convolve(self, x: Tensor) -> Tensor:
        rate, usual = self.dilation[0], self.stride == (1, 1) and self.padding_mode == "zeros"
        if not (1 < rate == self.dilation[1] and usual) or isinstance(self.padding, str):
            return super().forward(x)
        top, left = self.padding
        tall, wide = x.shape[2] + 2 * top, x.shape[3] + 2 * left
        # "Space to batch", on (B, H, W, C) maps whose sides are made multiples of the rate.
        x = F.pad(x.permute(0, 2, 3, 1), (0, 0, left, left + -wide % rate, top, top + -tall % rate))
        grids = x.unflatten(2, (-1, rate)).unflatten(1, (-1, rate)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        grids = F.conv2d(grids.permute(0, 3, 1, 2), self.weight, self.bias, groups=self.groups).permute(0, 2, 3, 1)
        y = grids.unflatten(0, (-1, rate, rate)).permute(0, 3, 1, 4, 2, 5).flatten(3, 4).flatten(1, 2)
        tall, wide = (side - rate * (kernel - 1) for side, kernel in zip((tall, wide), self.kernel_size))
        return y[:, :tall, :wide].contiguous().permute(0, 3, 1, 2)


class _Pointwise(nn.Conv2d):
    """With many channels, a matrix product gives the weights' gradient in two thirds of the time."""

    def forward(self, x: Tensor) -> Tensor:
        if not _trains_in_bf16(self, x):
            return super().forward(x)
        return F.linear(x.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)
