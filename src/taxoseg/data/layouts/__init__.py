"""Work out how a data set is laid out. A layout yields samples, and reads no pixels."""

from pathlib import Path

from taxoseg.config import Source
from taxoseg.data.layouts import folders
from taxoseg.data.sample import Listing
from taxoseg.errors import InputError
from taxoseg.files import walk

_ORDER = {"train": 0, "val": 1, "test": 2}


def list_samples(source: Source) -> Listing:
    if source.images and source.masks and not source.path:
        listing: Listing | None = folders.given(Path(source.images), Path(source.masks))
    elif source.path and not source.images and not source.masks:
        root = Path(source.path)
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Check the path.")
        listing = folders.find(root, walk(root))
    else:
        raise InputError("Give either a data folder, or both --images and --masks.")
    if listing is None or not listing.splits:
        found = "".join(f" {problem.message}" for problem in listing.problems) if listing else ""
        raise InputError(
            f"Found no image with labels in {source}.{found} Put images in images/ and masks of the same "
            "names in masks/, or name the two folders with --images and --masks."
        )
    listing.splits = dict(sorted(listing.splits.items(), key=lambda item: _ORDER.get(item[0], 3)))
    return listing
