"""The light decoder: a cheap head on the backbone's grid, and a branch that recovers thin things."""

from torch import Tensor, nn
from torch.nn import functional as F

from taxoseg.models.layers import BatchNorm, conv_norm_relu, pixel_shuffle, resize


class Light(nn.Module):
    """Sum a projection of every feature map on the finest one's grid, then let neighbours mix."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.project = nn.ModuleList(nn.Conv2d(count, width, 1, bias=False) for count in channels)
        self.norm = BatchNorm(width)
        self.mix = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False), *conv_norm_relu(width, width, 1)
        )

    def forward(self, feature_maps: list[Tensor]) -> Tensor:
        first, *others = (project(feature_map) for project, feature_map in zip(self.project, feature_maps))
        x = F.relu(self.norm(sum((resize(other, first.shape[-2:]) for other in others), first)))
        return x + self.mix(x)


class Detail(nn.Module):
    """Correct coarse logits at stride 4.

    Each coarse cell is unfolded into the fine cells that it covers, which says roughly what is where
    inside it. A shallow stem on the image then places the edges.
    """

    stride = 4

    def __init__(self, bands: int, width: int, stride: int, classes: int, channels: int = 32) -> None:
        super().__init__()
        self.factor = stride // self.stride
        self.unfold = nn.Conv2d(width, channels * self.factor**2, 1)
        self.stem = nn.Sequential(*conv_norm_relu(bands, 16, 4, 2), *conv_norm_relu(16, channels, 4, 2))
        self.refine = nn.Sequential(*conv_norm_relu(channels, channels), nn.Conv2d(channels, classes, 1))

    def forward(self, image: Tensor, features: Tensor, logits: Tensor) -> Tensor:
        edges = self.stem(image)
        cells = pixel_shuffle(self.unfold(features), self.factor)
        fine = F.relu(edges + resize(cells, edges.shape[-2:]))  # in the layout of `edges`
        return self.refine(fine) + resize(logits, edges.shape[-2:])
