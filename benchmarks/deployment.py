"""Exports beside PyTorch, and beside their peers: python benchmarks/deployment.py PART FOLDER IMAGES

FOLDER holds the runs default/ and fast/, and their exports default.onnx, fast.onnx and fast-int8.onnx.
PART is any of agreement, forward and predict, with commas. The peers are listed in benchmarks/requirements.txt.
They have random weights, which take as long as trained ones.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measure import command, in_turns, table, verb
from msgspec.structs import replace
from PIL import Image

import taxoseg
from taxoseg.common.process import keep_freed_memory
from taxoseg.data.pixels.images import resize
from taxoseg.inference.exported import ExportedEngine, onnxruntime, openvino
from taxoseg.inference.metadata import ModelMetadata, Preprocessing

ENGINES = ("openvino", "onnxruntime")


def agreement(folder, images, _):
    """On real pictures, at sizes that were not traced. `plain` is the whole file in ONNX Runtime, without taxoseg."""
    photos = [np.array(Image.open(path)) for path in sorted(images.iterdir())[::60]]
    for name in ("default", "fast"):
        path, exact = folder / f"{name}.onnx", taxoseg.load(folder / name, "cpu", precision="fp32")
        models = {engine: taxoseg.load(path, engine=engine, precision="fp32") for engine in ENGINES}
        runs = {engine: lambda pixels, model=model: model(pixels).labels for engine, model in models.items()}
        plain = onnxruntime(path.read_bytes(), outputs=["labels"])
        runs["plain"] = lambda pixels, plain=plain: plain(pixels)[0]
        for shape in ((360, 480), (333, 777), (1001, 613)):
            sized = [resize(photo, shape) for photo in photos]
            expected = [exact(pixels).labels for pixels in sized]
            shares = {key: np.mean(np.equal(list(map(run, sized)), expected)) for key, run in runs.items()}
            print(name, shape, ", ".join(f"{key} {share:.4%}" for key, share in shares.items()), flush=True)


def yolo(scratch):
    """Cut before its last two steps, resizing and argmax, so that it ends in coarse logits as ours does."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(scratch))
    code = "u.YOLO('yolo26s-sem.yaml').export(format='onnx', imgsz=(384, 480), simplify=False)"
    command("-c", f"import os, ultralytics as u; os.chdir({str(scratch)!r}); u.settings.update(sync=False); {code}")
    model = onnx.shape_inference.infer_shapes(onnx.load(scratch / "yolo26s-sem.onnx"))
    logits = [node.input[0] for node in model.graph.node if node.op_type == "Resize"][-1]
    return onnx.utils.Extractor(model).extract_model([model.graph.input[0].name], [logits]).SerializeToString()


def sized(path):
    """As if trained at 384x480, so that OpenVINO compiles it for that size, as it does the peer."""
    model = onnx.load(path)
    entries = {entry.key: entry.value for entry in model.metadata_props}
    metadata = ModelMetadata.from_entries(entries, path)
    resized = replace(metadata, preprocessing=replace(metadata.preprocessing, size=429, usual=(384, 480)))
    onnx.helper.set_model_props(model, entries | resized.to_entries())
    return model


def forward(folder, images, scratch):
    keep_freed_memory()  # as the command line does
    photo, peer = np.array(Image.open(min(images.iterdir()))), yolo(scratch)
    small = resize(photo, (384, 480))
    planes = np.ascontiguousarray(small.transpose(2, 0, 1)[None], np.float32) / 255
    for engine, theirs in zip(ENGINES, (openvino(peer, Preprocessing(), "auto"), onnxruntime(peer, outputs=[]))):
        works = {f"YOLO26s-sem, {engine}": lambda theirs=theirs: theirs(planes)}
        for name in ("fast", "fast-int8"):
            ours = ExportedEngine(sized(folder / f"{name}.onnx"), folder, engine=engine)
            works[name] = lambda ours=ours: ours.logits(small)
        own = taxoseg.load(folder / "fast.onnx", engine=engine)
        pixels = resize(photo, own.metadata.preprocessing.shape(*photo.shape[:2]))
        works[f"fast at its own size, {pixels.shape[:2]}"] = lambda own=own, pixels=pixels: own.engine.logits(pixels)
        table(in_turns(works, rounds=9, repeats=20, warm_up=5), next(iter(works)), "ms")

    models = {"torch fp32": taxoseg.load(folder / "default", "cpu", precision="fp32")}
    models["torch"] = taxoseg.load(folder / "default", "cpu")
    models |= {engine: taxoseg.load(folder / "default.onnx", engine=engine) for engine in ENGINES}
    works = {name: lambda model=model: model(photo).labels for name, model in models.items()}
    table(in_turns(works, rounds=5, repeats=2), "torch fp32", "ms")


def predict(folder, images, scratch):
    peer, out = Path(__file__).with_name("peer_predict.py"), scratch / "out"
    command(peer, "export", images, scratch)

    def afresh(run, *arguments):
        return lambda: (shutil.rmtree(out, ignore_errors=True), run(*arguments))

    ours = ("--out", out)
    works = {
        "FPN-R18, torch fp32": afresh(command, peer, "fp32", images, out),
        "FPN-R18, torch bf16": afresh(command, peer, "bf16", images, out),
        "FPN-R18, openvino": afresh(command, peer, scratch / "fpn.onnx", images, out),
        "fast, torch": afresh(verb, "predict", folder / "fast", images, *ours),
        "fast, onnxruntime": afresh(verb, "predict", folder / "fast.onnx", images, *ours, "--engine", "onnxruntime"),
        "fast, openvino": afresh(verb, "predict", folder / "fast.onnx", images, *ours),
        "fast-int8, openvino": afresh(verb, "predict", folder / "fast-int8.onnx", images, *ours),
    }
    table(in_turns(works, rounds=2, warm_up=0), "FPN-R18, torch fp32")


for part in sys.argv[1].split(","):
    with tempfile.TemporaryDirectory() as name:
        globals()[part](Path(sys.argv[2]), Path(sys.argv[3]), Path(name))
