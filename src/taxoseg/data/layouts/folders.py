"""Images with mask files: in folders of their own, or side by side."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from taxoseg.data.layouts.naming import MASK_WORDS, Place, place_of, split_named
from taxoseg.data.layouts.pairing import Entry, left_out, pair, to_listing
from taxoseg.data.sample import Listing
from taxoseg.errors import InputError
from taxoseg.files import walk
from taxoseg.images import is_image

_MASK_STEM = re.compile(rf"(^|[\W_\d])({MASK_WORDS})$|^({MASK_WORDS})[\W_\d]|[\W_](l|m)$", re.IGNORECASE)


def entries(root: Path, files: Iterable[Path], roles: bool = True) -> list[Entry]:
    depth = len(root.parts)
    place = functools.cache(functools.partial(place_of, roles=roles))
    return [Entry(path, place(path.parts[depth:-1])) for path in files]


def find(root: Path, files: Sequence[Path]) -> Listing | None:
    found = entries(root, filter(is_image, files))
    images, masks, unplaced = ([e for e in found if e.place.role == role] for role in ("image", "mask", None))
    if masks and (images or unplaced):
        listing = to_listing("image and mask folders", pair(images or unplaced, masks))
        if images:
            listing.problems += left_out([e.path for e in unplaced], "pictures are in no image or mask folder")
        if others := sorted({str(e.path.parent) for e in found if e.place.role == "other"}):
            listing.notes.append(f"Not read, as by its name it holds no class masks: {others[0]}")
        return listing
    return _side_by_side(masks or images + unplaced)


def given(images: Path, masks: Path) -> Listing:
    """The layout for --images and --masks."""
    sides = []
    for root, other in ((images, masks), (masks, images)):
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Check the path.")
        inside = other != root and other.is_relative_to(root)
        files = [path for path in walk(root) if is_image(path) and not (inside and path.is_relative_to(other))]
        found = entries(root, files, roles=False)
        if (split := split_named(root.name)) and not any(entry.place.split for entry in found):
            found = [Entry(path, Place(None, split, place.rest)) for path, place in found]
        sides.append(found)
    if images.samefile(masks):
        return _side_by_side(sides[0]) or Listing("", {})
    return to_listing("image and mask folders", pair(*sides))


def _side_by_side(found: Sequence[Entry]) -> Listing | None:
    """Tell masks from images by a word in their names or, failing that, as the PNGs beside JPEGs."""
    for is_mask in (
        lambda path: bool(_MASK_STEM.search(path.stem)),
        lambda path: path.suffix.lower() == ".png",
    ):
        images, masks = ([e for e in found if is_mask(e.path) == wanted] for wanted in (False, True))
        if (pairs := pair(images, masks)).matched:
            return to_listing("masks beside their images", pairs)
    return None
