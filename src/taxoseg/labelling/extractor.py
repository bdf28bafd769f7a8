"""Run the backbone on a tile. This is the only part of labelling that imports torch."""

import math
import random
from pathlib import Path

import numpy as np
import torch

from taxoseg.data.bands import measure_bands
from taxoseg.data.pixels.images import Bands, resize
from taxoseg.data.unlabelled import open_unlabelled
from taxoseg.inference.metadata import Architecture, ModelMetadata, Preprocessing, Tree
from taxoseg.inference.upsample import softmax
from taxoseg.labelling.cache import Features
from taxoseg.labelling.photos import Photos, Tile
from taxoseg.labelling.recipe import Recipe
from taxoseg.models.backbone import check_backbone
from taxoseg.models.engine import TorchEngine
from taxoseg.models.network import Network
from taxoseg.models.pretrained import find_weights
from taxoseg.models.storage import open_engine
from taxoseg.runtime.hardware import choose_hardware
from taxoseg.taxonomy.tree import Taxonomy
from taxoseg.training.planning.defaults import photo_bands
from taxoseg.training.planning.presets import preset_for
from taxoseg.training.planning.size import transformer_size
from taxoseg.training.settings import Settings
from taxoseg.training.sparse.classifier import joined_maps

_LARGEST_SIZE = 560
_MEASURED = 16  # images
_NO_CLASSES = Taxonomy.flat({0: "none"})


def bands_of(photos: Photos) -> Bands:
    """As `train` would take them, from a few of the images."""
    names = random.Random(0).sample(list(photos.names), min(_MEASURED, len(photos.names)))
    examples = open_unlabelled((), [photos.folder / name for name in names], _NO_CLASSES, _MEASURED, strict=False)
    return measure_bands(examples) if examples else Bands()


class Extractor:
    """`bands` is for a recipe with no model to start from."""

    def __init__(self, recipe: Recipe, bands: Bands, device: str) -> None:
        self._recipe = recipe
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)  # so that random weights match the features that were cached
            if recipe.parent:
                self._engine = open_engine(Path(str(recipe.options["from"])), device)
            else:
                self._engine = _backbone_engine(recipe, bands, device)

    def __call__(self, photos: Photos, tile: Tile) -> Features:
        metadata, shape = self._engine.metadata, self._preprocessing(tile).shape(*tile.shape)
        pixels = resize(metadata.bands.conform(photos.read(tile, shape), photos.folder / tile.image), shape)
        maps = self._engine.feature_maps(pixels)
        joined = joined_maps([x.float().numpy() for x in maps])
        prior = np.zeros((1, 1, 0))
        if self._recipe.parent:
            temperature = metadata.calibration.temperature if metadata.calibration else 1
            prior = softmax(self._engine.logits_from(pixels, maps) / temperature)
        largest = torch.finfo(torch.float16).max
        return Features(*(torch.from_numpy(x).clamp(-largest, largest).half().numpy() for x in (joined, prior)))

    def _preprocessing(self, tile: Tile) -> Preprocessing:
        own, whole = self._engine.metadata.preprocessing, tile.shape == tile.part.whole
        if self._recipe.parent:
            return own if whole else own.at_training_scale(*tile.shape)
        usual = transformer_size(math.sqrt(math.prod(tile.shape)), _LARGEST_SIZE)
        return Preprocessing(int(self._recipe.options.get("size", usual)) if whole else 0, multiple=own.multiple)


def _backbone_engine(recipe: Recipe, bands: Bands, device: str) -> TorchEngine:
    hardware, name = choose_hardware(device), str(recipe.options.get("backbone", preset_for(None).backbone))
    check_backbone(name)
    bands = bands if bands.raw else photo_bands(Settings(model=f"{name}/light"))
    spec = Architecture(name, "light", width=16, output_stride=32)
    network = Network(spec, 1, bands, find_weights(name, str(recipe.options.get("weights", "pretrained"))))
    preprocessing = Preprocessing(multiple=network.backbone.multiple)
    return TorchEngine(network, ModelMetadata(Tree.of(_NO_CLASSES), spec, bands, preprocessing), hardware)
