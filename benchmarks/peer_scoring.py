"""Score a folder of Cityscapes predictions with a peer, and write the mIoU: peer_scoring.py HOW ROOT

HOW is cityscapesscripts, which includes iIoU; torchmetrics; or torchmetrics-tuned, which skips its checks and reads
on a thread of its own.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from generated import LABEL_IDS
from PIL import Image

how, root = sys.argv[1], Path(sys.argv[2])
truths, guesses = (sorted(map(str, root.glob(name))) for name in ("data/gtFine/val/*/*labelIds.png", "predictions/*"))

if how == "cityscapesscripts":
    np.in1d = lambda a, b, **options: np.isin(a, b, **options).ravel()  # which numpy has removed
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as scripts

    args = scripts.args
    args.quiet, args.exportFile = True, str(root / "scripts.json")
    miou = scripts.evaluateImgLists(guesses, truths, args)["averageScoreClasses"]
else:
    import torch
    from torchmetrics.classification import MulticlassJaccardIndex

    table, tuned = np.full(256, 255, np.uint8), how.endswith("tuned")
    table[list(LABEL_IDS)] = range(19)
    metric = MulticlassJaccardIndex(19, ignore_index=255, validate_args=not tuned)

    def read(*paths):
        return [torch.from_numpy(table[np.asarray(Image.open(path))])[None] for path in paths]

    with ThreadPoolExecutor(1) as pool:
        for guess, truth in (pool.map if tuned else map)(read, guesses, truths):
            metric.update(guess, truth)
    miou = metric.compute().item()
(root / "miou.txt").write_text(str(miou))
