"""Generated data for timings: noisy photos of a hundred coloured polygons. A few are drawn, and then copied."""

import shutil

import numpy as np
import yaml
from PIL import Image, ImageDraw, ImageFilter

LABEL_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)  # Cityscapes' classes
_DISTINCT = 8


def _polygons(seed, size, values, wobble=0):
    """Large to small, with `values` in turn. With `wobble`, their corners move, as in a prediction."""
    rng, other = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    image, angles = Image.new("I", size, int(values[0])), np.linspace(0, 6.2, 16)
    for value, radius in zip(values, np.geomspace(size[0] / 4, size[0] / 170, 100)):
        corners = radius * rng.uniform(0.6, 1, (16, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
        corners += rng.uniform(0, size) + other.normal(0, wobble, (16, 2))
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), int(value))
    return np.asarray(image).astype(np.uint16)


def _photo(labels):
    rng = np.random.default_rng(0)
    return rng.integers(20, 230, (256, 3), np.uint8)[labels] + rng.integers(6, size=(*labels.shape, 3), dtype=np.uint8)


def _fill(root, train, val, draw, place):
    """`draw` gives a seed's arrays by file name, and `place` the path of each for a split and a number, if any."""
    root.mkdir(parents=True, exist_ok=True)
    seeds = [i % _DISTINCT for i in range(train)] + [_DISTINCT + i % _DISTINCT for i in range(val)]  # none in both
    for seed in set(seeds):
        for name, array in (arrays := draw(seed)).items():
            Image.fromarray(array).save(root / f"{seed}-{name}", compress_level=1 if array.ndim == 3 else 6)
    for i, seed in enumerate(seeds):
        for name in arrays:
            if path := place(name, "train" if i < train else "val", i):
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(root / f"{seed}-{name}", root / path)
    return root / "data"


def make_cities(root, train, val, instances=True):
    """Cityscapes' layout and size in root/data, and predictions for its validation split in root/predictions."""
    size = (2048, 1024)

    def draw(seed):
        rng = np.random.default_rng(seed)
        ids = rng.choice((0, *LABEL_IDS), 100)
        guessed = np.where((ids == 0) | (rng.random(100) < 0.15), rng.choice(LABEL_IDS, 100), ids)
        labels = _polygons(seed, size, ids).astype(np.uint8)
        arrays = {"leftImg8bit.png": _photo(labels), "gtFine_labelIds.png": labels}
        if instances:
            arrays["gtFine_instanceIds.png"] = _polygons(seed, size, np.where(ids < 24, ids, ids * 1000 + range(100)))
        return arrays | {"pred.png": _polygons(seed, size, guessed, wobble=4).astype(np.uint8)}

    def place(name, split, i):
        file = f"town_{i:06d}_000019_{name}"
        if name == "pred.png":
            return split == "val" and f"predictions/{file}"
        return f"data/{'gtFine' if name.startswith('gtFine') else 'leftImg8bit'}/{split}/town/{file}"

    return _fill(root, train, val, draw, place)


def make_folders(root, classes, train, val, size):
    """images/ and masks/ in root/data, under a tree with about as many groups as classes in each."""

    def draw(seed):
        labels = _polygons(seed, size, np.random.default_rng(seed).integers(classes, size=100)).astype(np.uint8)
        return {"images.jpg": _photo(labels), "masks.png": labels}

    data = _fill(root, train, val, draw, lambda name, split, i: f"data/{name[:-4]}/{split}/{split}{i}{name[-4:]}")
    groups, names = max(round(classes**0.5), 2), [f"class {i}" for i in range(classes)]
    tree = {"classes": {f"group {g}": names[g::groups] for g in range(groups)}, "labels": dict(enumerate(names))}
    (data / "taxonomy.yaml").write_text(yaml.safe_dump(tree))
    return data


def make_lines(root, kind, train, val, side=1024, width=2):
    """Textured photos in root/data with thin "cracks", which wander, or "wires", which sag. Stains look like them."""

    def draw(seed):
        rng, mask = np.random.default_rng([seed, side]), Image.new("L", (side, side))
        for _ in range(6):
            steps, heading = np.linspace(0, 1, 120), rng.uniform(0, 6.3)
            turns = rng.normal(0, 0.25, 120).cumsum() / 2 + rng.normal(0, 0.4, 120) if kind == "cracks" else steps * 0.4
            path = np.stack([np.cos(heading + turns), np.sin(heading + turns)], 1).cumsum(0) * side / 120
            ImageDraw.Draw(mask).line((path - path[60] + rng.uniform(0, side, 2)).ravel().tolist(), 1, width)
        noise = (Image.fromarray(rng.normal(size=(n, n)).astype(np.float32)) for n in (4, 24, 160, side // 2))
        ground = 135 + sum(w * np.asarray(x.resize(mask.size, 3)) for w, x in zip((22, 12, 10, 7), noise))
        ink = mask.point(lambda value: 255 * value)
        for x, y, radius in rng.uniform((0, 0, 1), (side, side, 9), (80, 3)):
            ImageDraw.Draw(ink).circle((x, y), radius, 255)
        shade = 1 - rng.uniform(0.3, 0.55) * np.asarray(ink.filter(ImageFilter.GaussianBlur(0.7))) / 255
        photo = (ground * shade)[..., None] * rng.uniform(0.85, 1.15, 3) + rng.normal(0, 4, (side, side, 3))
        return {"images": photo.clip(0, 255).astype(np.uint8), "masks": np.asarray(mask)}

    for i in range(train + val):
        for name, array in draw(i).items():
            (folder := root / "data" / name / ("train" if i < train else "val")).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(folder / f"{i}.{'jpg' if name == 'images' else 'png'}", quality=92)
    tree = {"classes": ["background", kind], "labels": {0: "background", 1: kind}}
    (root / "data" / "taxonomy.yaml").write_text(yaml.safe_dump(tree))
    return root / "data"
