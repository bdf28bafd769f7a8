"""mmsegmentation's PSPNet-R50, from its own Cityscapes config. Each function gives a work to time.

`tuned` is the best that we could make of it. On a GPU that is its mixed-precision config, in channels-last memory. It
documents nothing for a CPU, so there it gets bf16 by hand. Its auxiliary head is removed too, as ours has none.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image

# mmcv-lite has no compiled operators, and PSPNet calls none.
sys.modules["mmcv._ext"] = module_from_spec(ModuleSpec("mmcv._ext", None))
sys.modules["mmcv._ext"].__getattr__ = lambda name: getattr(object(), name) if name.startswith("__") else None

import mmseg  # noqa: E402
from mmengine import Config  # noqa: E402
from mmengine.model import revert_sync_batchnorm  # noqa: E402
from mmengine.optim import build_optim_wrapper  # noqa: E402
from mmengine.structures import PixelData  # noqa: E402
from mmseg.apis import inference_model, init_model  # noqa: E402
from mmseg.structures import SegDataSample  # noqa: E402

CONFIG = Path(mmseg.__file__).with_name(".mim") / "configs/pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-512x1024.py"


def _model(device, tuned, crop=(512, 1024)):
    config = Config.fromfile(CONFIG)
    config.model.data_preprocessor.size = crop
    if tuned:
        config.model.auxiliary_head = None
    torch.backends.cudnn.benchmark = config.env_cfg.cudnn_benchmark
    model = revert_sync_batchnorm(init_model(config, device=device))
    return model.to(memory_format=torch.channels_last) if tuned else model


def step(device, tuned, batch, crop, repeats):
    model = _model(device, tuned, crop).train()
    mixed = {"type": "AmpOptimWrapper", "loss_scale": 512.0} if tuned and device == "cuda" else {}
    wrapper = build_optim_wrapper(model, {**model.cfg.optim_wrapper, **mixed})
    images = torch.randint(256, (batch, 3, *crop), dtype=torch.uint8, device=device)
    masks = torch.randint(19, (batch, 1, *crop), device=device)

    def work():
        for _ in range(repeats):
            samples = [SegDataSample(gt_sem_seg=PixelData(data=mask)) for mask in masks]
            with torch.autocast("cpu", enabled=tuned and device == "cpu"):
                model.train_step({"inputs": list(images), "data_samples": samples}, wrapper)

    return work


def predict(device, tuned, images, out):
    model = _model(device, tuned)

    def work():
        for path in images:
            with torch.autocast(device, enabled=tuned):
                mask = inference_model(model, str(path)).pred_sem_seg.data[0]
            Image.fromarray(mask.cpu().numpy().astype(np.uint8)).save(out / path.name, compress_level=3)

    return work
