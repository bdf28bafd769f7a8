"""Small pieces that the networks share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class BatchNorm(nn.BatchNorm2d):
    """Batch norm that also takes one value per channel, as a pooled map at a batch of one has."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.numel() == x.shape[1]:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(x)


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, groups=groups, bias=False)
    return nn.Sequential(conv, BatchNorm(outputs), nn.ReLU(inplace=True))


def resize(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if x.shape[-2:] == shape else F.interpolate(x, shape, mode="bilinear", align_corners=False)


def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    """Unfold each cell into `factor` x `factor`, in an order that keeps channels-last copies contiguous."""
    batch, _, height, width = x.shape
    cells = x.permute(0, 2, 3, 1).unflatten(3, (factor, factor, -1)).transpose(2, 3)
    return cells.reshape(batch, height * factor, width * factor, -1).permute(0, 3, 1, 2)


def bilinear_matrix(old: int, new: int, at: Tensor) -> Tensor:
    """(len(at), old): the weights that give positions `at` of a line resized from `old` to `new` points."""
    source = ((at + 0.5) * old / new - 0.5).clamp(0, old - 1)
    return (1 - (source[:, None] - torch.arange(old, device=at.device)).abs()).clamp(min=0)


def replace_modules(model: nn.Module, convert: Callable[[nn.Module], nn.Module]) -> None:
    """Put `convert(module)` in the place of each module below `model`, under the same name."""
    for parent in list(model.modules()):
        for name, old in parent.named_children():
            if (new := convert(old)) is not old:
                setattr(parent, name, new.train(old.training))
                for hook in old._forward_hooks.values():  # Some of timm's models collect their feature maps by hooks.
                    new.register_forward_hook(hook)


def conv_like[C: nn.Conv2d](kind: type[C], conv: nn.Conv2d) -> C:
    """A convolution of another class, with the same geometry and the very same parameters."""
    names = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")
    new = kind(**{name: getattr(conv, name) for name in names}, device="meta")
    new.weight, new.bias = conv.weight, conv.bias
    return new
