"""A deeper detail branch for the light head: a small U-Net on the pixels, with the head's features at its bottom."""

from torch import Tensor, nn
from torch.nn import functional as F

from taxoseg.models.layers import BatchNorm, conv_norm_relu, pixel_shuffle, resize

_CHANNELS = {8: 64, 4: 32, 1: 16}  # by stride


class UNet(nn.Module):
    """Correct coarse logits at a stride of 4 or, if `fine`, at every pixel.

    Args:
        bands: the channels of the image.
        width, stride: the channels and the stride of the head's features.
    """

    def __init__(self, bands: int, width: int, stride: int, classes: int, fine: bool) -> None:
        super().__init__()
        self.stride, self.factor, (c8, c4, c1) = 1 if fine else 4, max(stride // 8, 1), _CHANNELS.values()
        self.down4 = nn.Sequential(*conv_norm_relu(bands, c4, 8, 4), *conv_norm_relu(c4, c4))
        self.down8 = conv_norm_relu(c4, c8, 2, 2)
        self.up8, self.mix8 = nn.Conv2d(width, c8 * self.factor**2, 1), conv_norm_relu(c8, c8)
        self.up4, self.mix4 = nn.Conv2d(c8, c4 * 4, 1), conv_norm_relu(c4, c4)
        if fine:
            self.down1 = nn.Sequential(nn.Conv2d(bands, c1, 5, padding=2, bias=False), BatchNorm(c1))
            self.up1 = nn.Conv2d(c4, c1 * 16, 1)
        self.classify = nn.Conv2d(c1, classes, 3, padding=1) if fine else nn.Conv2d(c4, classes, 1)

    def forward(self, image: Tensor, features: Tensor, logits: Tensor) -> Tensor:
        edges = self.down4(image)
        shapes = self.down8(edges)
        x = F.relu(shapes + resize(pixel_shuffle(self.up8(features), self.factor), shapes.shape[-2:]))
        x = self.mix4(F.relu(edges + resize(pixel_shuffle(self.up4(x + self.mix8(x)), 2), edges.shape[-2:])))
        if self.stride == 1:
            x = F.relu(self.down1(image) + resize(pixel_shuffle(self.up1(x), 4), image.shape[-2:]))
        return self.classify(x) + resize(logits, x.shape[-2:])
