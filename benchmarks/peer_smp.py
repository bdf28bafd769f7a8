"""Train segmentation_models.pytorch's FPN on ResNet-18 for a fixed time: peer_smp.py HOW DATA OUT MINUTES

HOW is fp32, or bf16, which also takes channels-last memory. The library has no trainer, so this is a plain one with
every advantage that we could think of: decoded images in memory, a schedule that ends with the time, and time that
counts only until training ends. DATA has images/ and masks/, each with train/ and test/, and 11 classes. Masks for
the test split are written to OUT.
"""

import sys
import time
from pathlib import Path

began = time.monotonic()

import numpy as np  # noqa: E402
import segmentation_models_pytorch as smp  # noqa: E402
import torch  # noqa: E402
from PIL import Image  # noqa: E402
from torch.nn import functional as F  # noqa: E402

CLASSES, BATCH, CROP, RATE = 11, 8, (256, 320), 3e-3
how, data, out, seconds = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), 60 * float(sys.argv[4])
device = "cuda" if torch.cuda.is_available() else "cpu"
layout = torch.channels_last if how == "bf16" else torch.contiguous_format
MEAN, STD = torch.tensor([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], device=device)[..., None, None]


def stack(folder):
    return torch.from_numpy(np.stack([Image.open(path) for path in sorted(folder.iterdir())])).to(device)


def logits(pixels):
    with torch.autocast(device, torch.bfloat16, enabled=how == "bf16"):
        return network(((pixels - MEAN) / STD).contiguous(memory_format=layout)).float().contiguous()


def crop(i):
    """Scaled by 0.75 to 1.5, mirrored, and brighter or darker."""
    zoom = rng.uniform(0.75, 1.5)
    tall, wide = (round(side / zoom) for side in CROP)
    top, left = (rng.integers(side - own + 1) for side, own in zip(masks.shape[1:], (tall, wide)))
    window, mirror = np.s_[i, None, :, top : top + tall, left : left + wide], [3] * rng.integers(2)
    pixels = F.interpolate(images[window].float(), CROP, mode="bilinear") * rng.uniform(0.75, 1.25)
    return pixels.flip(mirror), F.interpolate(masks[:, None][window], CROP, mode="nearest-exact").flip(mirror)[:, 0]


torch.manual_seed(0)
rng, steps = np.random.default_rng(0), 0
images, masks = stack(data / "images/train").permute(0, 3, 1, 2), stack(data / "masks/train").clamp(max=CLASSES)
network = smp.FPN("tu-resnet18", encoder_weights=True, classes=CLASSES).to(device, memory_format=layout)
optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
dice, start = smp.losses.DiceLoss("multiclass", ignore_index=CLASSES), time.monotonic()
while (share := (time.monotonic() - start) / (began + seconds - start)) < 1:
    optimiser.param_groups[0]["lr"] = RATE * min(share / 0.05, (1 - share) / 0.95)
    pixels, labels = map(torch.cat, zip(*map(crop, rng.integers(len(images), size=BATCH))))
    scores, labels = logits(pixels), labels.long()
    # The network's own stride is 4. On every pixel, the library's Dice loss would take a third of the step.
    overlap = dice(scores[..., 1::4, 1::4].contiguous(), labels[..., 1::4, 1::4].contiguous())
    (F.cross_entropy(scores, labels, ignore_index=CLASSES) + overlap).backward()
    optimiser.step()
    optimiser.zero_grad()
    steps += 1
print(f"FPN-R18 in {how} took {steps:,} steps.", file=sys.stderr)

network.eval().requires_grad_(False)
out.mkdir(parents=True)
for path, pixels in zip(sorted((data / "images/test").iterdir()), stack(data / "images/test")):
    height, width = pixels.shape[:2]
    padded = F.pad(pixels.permute(2, 0, 1)[None].float(), (0, -width % 32, 0, -height % 32), mode="reflect")
    Image.fromarray(logits(padded)[0, :, :height, :width].max(0).indices.byte().cpu().numpy()).save(
        out / f"{path.stem}.png"
    )
