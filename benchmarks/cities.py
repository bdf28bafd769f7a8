"""Generated data in Cityscapes' layout and at its size, for timings. Its files take about as long to decode."""

import shutil

import numpy as np
from PIL import Image, ImageDraw

SIZE = (2048, 1024)
LABEL_IDS = (0, 7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
_DISTINCT = 8


def _instances(seed, wobble):
    """A hundred polygons, large to small. With `wobble`, their corners move, as in a prediction."""
    rng, other = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    image = Image.new("I", SIZE, 7)
    for number, radius in enumerate(np.geomspace(500, 12, 100)):
        label, angles = int(rng.choice(LABEL_IDS[bool(wobble) :] + (7,) * bool(wobble))), np.linspace(0, 6.2, 16)
        corners = radius * rng.uniform(0.6, 1, (16, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
        corners += rng.uniform(0, SIZE) + other.normal(0, wobble, (16, 2))
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), label * 1000 + number if label >= 24 else label)
    return np.asarray(image).astype(np.uint16)


def _ids(instances):
    return np.where(instances > 1000, instances // 1000, instances).astype(np.uint8)


def _draw(folder, seed):
    rng, instances = np.random.default_rng(seed), _instances(seed, 0)
    colours = np.random.default_rng(0).integers(20, 230, (34, 3), np.uint8)
    photo = colours[_ids(instances)] + rng.integers(6, size=(*instances.shape, 3), dtype=np.uint8)
    arrays = {"leftImg8bit": photo, "gtFine_labelIds": _ids(instances), "gtFine_instanceIds": instances}
    for kind, array in (arrays | {"pred": _ids(_instances(seed, 4))}).items():
        Image.fromarray(array).save(folder / f"{seed}-{kind}.png", compress_level=1 if array.ndim == 3 else 6)


def make_cities(root, train, val, instances=True):
    """The data is in root/data, and predictions for its validation split in root/predictions."""
    for seed in range(min(train + val, _DISTINCT)):
        _draw(root, seed)
    for i in range(train + val):
        split, stem = "train" if i < train else "val", f"town_{i:06d}_000019"
        folders = dict.fromkeys(["gtFine_labelIds", "gtFine_instanceIds"][: 1 + instances], f"data/gtFine/{split}/town")
        folders |= {"leftImg8bit": f"data/leftImg8bit/{split}/town"} | ({"pred": "predictions"} if i >= train else {})
        for kind, folder in folders.items():
            (root / folder).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / f"{i % _DISTINCT}-{kind}.png", root / folder / f"{stem}_{kind}.png")
    return root / "data"
