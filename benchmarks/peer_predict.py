"""The job of `taxoseg predict`, by segmentation_models.pytorch's FPN on ResNet-18: peer_predict.py HOW IMAGES OUT

HOW is fp32, bf16, `export`, or the file that `export` wrote, to run on OpenVINO. Each image is padded to a multiple
of 32, and gets a palette mask and an overlay, in the same encodings as ours.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

how, images, out = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
CLASSES = 11

if how.endswith(".onnx"):
    sys.modules["openvino_telemetry"] = None
    import openvino

    compiled = openvino.Core().compile_model(how, "CPU")

    def parse(planes):
        return compiled(planes)[0]
else:
    import segmentation_models_pytorch as smp
    import torch

    class Labels(torch.nn.Sequential):
        def forward(self, planes):
            return super().forward(planes)[0].max(0).indices

    layout = torch.channels_last if how == "bf16" else torch.contiguous_format
    network = Labels(smp.FPN("resnet18", encoder_weights=None, classes=CLASSES)).eval().to(memory_format=layout)
    # Random weights give speckled masks, which would take longer to compress than a trained model's.
    torch.nn.init.constant_(network[0].segmentation_head[0].bias[:1], 1000)

    def parse(planes):
        with torch.inference_mode(), torch.autocast("cpu", enabled=how == "bf16"):
            return network(torch.from_numpy(planes).contiguous(memory_format=layout)).numpy()


palette = np.random.default_rng(0).integers(256, size=3 * CLASSES, dtype=np.uint8).tobytes()
for path in sorted(images.iterdir()):
    photo = Image.open(path).convert("RGB")
    padded = np.pad(np.asarray(photo), ((0, -photo.height % 32), (0, -photo.width % 32), (0, 0)))
    planes = (np.ascontiguousarray(padded.transpose(2, 0, 1)[None], np.float32) - 115) / 58
    if how == "export":
        torch.onnx.export(network, (torch.from_numpy(planes),), out / "fpn.onnx", external_data=False, verbose=False)
        break
    mask = Image.fromarray(parse(planes)[: photo.height, : photo.width].astype(np.uint8))
    mask.putpalette(palette)
    out.mkdir(exist_ok=True)
    mask.save(out / f"{path.stem}.png", compress_level=3)
    Image.blend(photo, mask.convert("RGB"), 0.55).save(out / f"{path.stem}.jpg", quality=85)
