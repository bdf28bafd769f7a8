"""Peak memory on large inputs: python benchmarks/memory.py PART [FAST.onnx]

PART is any of raster, photo, video and images, with commas. The inputs are generated, each in a process of its own,
since a child's peak is never counted lower than its parent's size.
"""

import sys
import tempfile
from pathlib import Path

from measure import command, verb


def street(seed):
    from taxoseg.data.synthetic import _Street

    return _Street(seed).draw()


def make_raster(path, side):
    import numpy as np
    import rasterio

    streets = np.hstack([np.asarray(street(seed)[0].resize((500, 500))) for seed in range(side // 500)])
    profile = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 4e5, 0, -1, 5e6), "tiled": True}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", **profile) as file:
        for top in range(0, side, 500):
            file.write(np.roll(streets, top, 1).transpose(2, 0, 1), window=((top, top + 500), (0, side)))


def make_video(path, frames):
    import av

    pictures = [street(seed)[0].resize((1280, 720)) for seed in range(20)]
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 25, {"preset": "ultrafast"}, width=1280, height=720)
        for i in range(frames):
            file.mux(stream.encode(av.VideoFrame.from_image(pictures[i // 5 % 20])))
        file.mux(stream.encode())


def make_photo(path, classes):
    import numpy as np
    from PIL import Image

    for folder in ("images", "masks"):
        Path(path, "data", folder).mkdir(parents=True)
    for seed in range(3):
        street(seed)[0].resize((640, 480)).save(Path(path, "data", "images", f"{seed}.jpg"))
        cells = np.random.default_rng(seed).permutation(classes).astype(np.uint8).reshape(10, -1)
        Image.fromarray(cells).resize((640, 480), 0).save(Path(path, "data", "masks", f"{seed}.png"))
    street(9)[0].resize((4000, 3000)).save(Path(path, "photo.jpg"))


def make_images(path, count):
    import numpy as np
    from PIL import Image

    rng = np.random.default_rng(0)
    for i in range(count):
        cells = rng.integers(5, size=(4, 4), dtype=np.uint8)
        for folder, array in (
            ("images", rng.integers(40, size=(4, 4, 3), dtype=np.uint8) + 50 * cells[..., None]),
            ("masks", cells),
        ):
            Path(path, folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).resize((96, 96), 0).save(Path(path, folder, f"{i}.png"), compress_level=1)


def made(kind, path, number):
    command(__file__, "make", kind, path, number)
    return path


def show(name, *arguments):
    seconds, megabytes = verb(*arguments)
    print(f"| {name} | {seconds:.0f} s | {megabytes:,.0f} MB |", flush=True)


def raster(root, model):
    show("a 20000x20000 GeoTIFF", "predict", model, made("raster", root / "map.tif", 20_000), "--out", root / "out")


def video(root, model):
    for frames in (100, 1000):
        path = made("video", root / f"{frames}.mp4", frames)
        show(f"{frames} frames at 1280x720", "predict", model, path, "--out", root / "out")


def photo(root, _):
    """An untrained model is the hard case: its classes change from one pixel to the next."""
    verb("train", made("photo", root, 150) / "data", "--out", root / "run", "--steps", 1)
    for flags in ([], ["--confidence", "--max-error", "0.05"], ["--tile"]):
        name = f"a 4000x3000 photo, 150 classes, `default` in torch {' '.join(flags)}"
        show(name, "predict", root / "run", root / "photo.jpg", "--out", root / "out", *flags)


def images(root, _):
    settings = ["--set=weights=random", "--set=memory_gb=0.05", "--set=cache_gb=0.05", "--set=crop=32,32"]
    for count in (3000, 30_000):
        data, run = made("images", root / str(count), count), root / f"run-{count}"
        length = ["--steps", 500, "--batch-size", 64, "--size", "native"]
        show(
            f"training on {count:,} images",
            "train",
            data,
            "--out",
            run,
            "--model",
            "test_resnet/light",
            *length,
            *settings,
        )


if sys.argv[1] == "make":
    globals()[f"make_{sys.argv[2]}"](sys.argv[3], int(sys.argv[4]))
else:
    for part in sys.argv[1].split(","):
        with tempfile.TemporaryDirectory() as folder:
            globals()[part](Path(folder), sys.argv[-1])
