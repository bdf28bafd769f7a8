"""A plain vision transformer as a source of feature maps, with its attention kept within windows if that is asked."""

from typing import Any

import timm
import torch
from timm.models import FeatureInfo
from torch import Tensor, nn

from taxoseg.common.errors import InputError


def family(name: str) -> str:
    """The module of timm that defines a model."""
    return timm.model_entrypoint(name.partition(".")[0]).__module__.split(".")[-1]


def is_plain_transformer(name: str) -> bool:
    return family(name) in ("vision_transformer", "eva", "deit")


class Transformer(nn.Module):
    """Gives its normalised tokens as maps: from half-way up, from three quarters up, and from the top.

    Args:
        window: the least side of an attention window, in patches. With 0, every patch attends to all the others.
    """

    def __init__(self, name: str, window: int, options: dict[str, Any]) -> None:
        super().__init__()
        if "patch14" in name:  # timm resamples the patches to 16 pixels, which lines them up with convolutions' grids
            side = timm.get_pretrained_cfg(name).input_size[-1]  # type: ignore[union-attr]
            options = {**options, "patch_size": 16, "img_size": side // 14 * 16}
        model: Any = timm.create_model(name, num_classes=0, dynamic_img_size=True, **options)
        self.transformer, self.window = model, window
        self.indices = sorted({max(len(model.blocks) * quarters // 4 - 1, 0) for quarters in (2, 3, 4)})
        self.feature_info = FeatureInfo(model.feature_info, tuple(self.indices))

    def forward(self, image: Tensor) -> list[Tensor]:
        model = self.transformer
        if not self.window:
            return model.forward_intermediates(image, self.indices, norm=True, intermediates_only=True)
        patches = model.patch_embed(image)
        grid, prefix = Windows(patches.shape[1], patches.shape[2], self.window), model.num_prefix_tokens
        tokens = model.norm_pre(model._pos_embed(patches))
        # Each window gets a copy of the class token and the registers, and is from here on an image of its own.
        copies = tokens[:, None, :prefix].expand(-1, grid.count, -1, -1).flatten(0, 1)
        x, maps = torch.cat([copies, grid.split(tokens[:, prefix:].reshape(patches.shape))], dim=1), []
        for index, block in enumerate(model.blocks):
            x = block(x)
            if index in self.indices:
                maps.append(grid.join(model.norm(x)[:, prefix:]).permute(0, 3, 1, 2))
        return maps


class Windows:
    """A grid of patches, cut into as many equal windows as can have sides of `least` patches or more.

    Attention costs the square of the patches that it spans. But a pretrained model loses accuracy quickly in windows
    of under about 200 patches, so they grow to fill the grid, and none is left small at an edge.
    """

    def __init__(self, height: int, width: int, least: int) -> None:
        self.height, self.width = height, width
        self.rows, self.columns = (torch.sym_max(side // least, 1) for side in (height, width))
        self.tall, self.wide = (height + self.rows - 1) // self.rows, (width + self.columns - 1) // self.columns
        self.count = self.rows * self.columns

    def split(self, patches: Tensor) -> Tensor:
        """From (B, height, width, C) to (B * count, tall * wide, C). The last row and column repeat to fill up."""
        y = torch.arange(self.rows * self.tall, device=patches.device).clamp(max=self.height - 1)
        x = torch.arange(self.columns * self.wide, device=patches.device).clamp(max=self.width - 1)
        places = y.view(self.rows, 1, self.tall, 1) * self.width + x.view(1, self.columns, 1, self.wide)
        tokens = patches.flatten(1, 2).index_select(1, places.flatten())
        return tokens.reshape(len(patches) * self.count, self.tall * self.wide, patches.shape[3])

    def join(self, tokens: Tensor) -> Tensor:
        """The reverse of `split`."""
        cells = tokens.reshape(-1, self.rows, self.columns, self.tall, self.wide, tokens.shape[2]).transpose(2, 3)
        filled = cells.reshape(-1, self.rows * self.tall, self.columns * self.wide, tokens.shape[2])
        return filled.narrow(1, 0, self.height).narrow(2, 0, self.width)


def check_windows(name: str) -> None:
    if family(name) != "vision_transformer":
        raise InputError(f"`attention_window` needs one of timm's plain ViTs, such as DINOv2, and {name} is not one.")
