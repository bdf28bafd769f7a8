"""Data sets whose labels are shapes: COCO and LabelMe."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from taxoseg.data.formats.coco import Categories, read_coco
from taxoseg.data.formats.labelme import BACKGROUND, UNFILLED, LabelMeShapes, read_labelme
from taxoseg.data.formats.names import exported_taxonomy
from taxoseg.data.layouts.folders import entries
from taxoseg.data.layouts.naming import place_of, split_named
from taxoseg.data.layouts.pairing import Entry, Pairs, fold, left_out, pair, to_listing
from taxoseg.data.sample import Listing, Problem
from taxoseg.errors import InputError, some
from taxoseg.files import read_text
from taxoseg.images import is_image
from taxoseg.taxonomy import Value, is_background

_NOT_SHAPES = re.compile(r"captions|keypoints|panoptic|image_info")


def _photos(root: Path, files: Sequence[Path]) -> list[Entry]:
    found = entries(root, filter(is_image, files))
    return [entry for entry in found if entry.place.role in ("image", None)] or found


def find_coco(root: Path, files: Sequence[Path], only: Path | None = None) -> Listing | None:
    candidates = [only] if only else [f for f in files if f.suffix.lower() == ".json" and not _NOT_SHAPES.match(f.name)]
    found = {path: file for path in candidates if (file := read_coco(path))}
    if not found:
        return None
    photos = _photos(root, files)
    by_name = defaultdict(list)
    for entry in photos:
        by_name[fold(entry.path.name)].append(entry)
    categories = Categories(found)
    pairs, shapes, missing, boxes = Pairs([], [], [], []), {}, [], []
    for path, file in found.items():
        words = (*re.split(r"[\W_]", path.stem), *path.relative_to(root).parts[:-1])
        annotations = Entry(path, place_of([])._replace(split=next(filter(None, map(split_named, words)), None)))
        boxes += [path] * sum(not item.has_shape for item in file.annotations)
        for name, drawing in categories.shapes(path, file):
            image = _closest(by_name[fold(name.name)], name.parts, annotations)
            if image is None:
                missing.append(path.parent / name)
            elif (key := (image.path, annotations.place.split)) in shapes:
                raise InputError(
                    f"{image.path} is labelled twice, the second time in {path}. Give one JSON file as the data."
                )
            else:
                shapes[key] = drawing
                split = annotations.place.split or image.place.split
                pairs.matched.append((Entry(image.path, image.place._replace(split=split)), annotations, drawing))
    if not any(drawing.objects for drawing in shapes.values()) and boxes:
        raise InputError(f"{boxes[0]} holds boxes, but no shapes. Export the data for segmentation.")
    used = {path for path, _ in shapes}
    pairs.lone_images.extend(entry for entry in photos if entry.path not in used and not only)
    listing = to_listing("COCO", pairs)
    listing.taxonomy = categories.taxonomy
    listing.problems += left_out(missing, "annotated images are missing")
    if boxes:
        message = f"{len(boxes)} annotations in {some(set(boxes))} have a box but no shape, and are not drawn."
        listing.problems.append(Problem("warning", message, tuple(map(str, set(boxes)))))
    blank = sum(not drawing.objects for drawing in shapes.values())
    listing.notes.append(
        f"Pixels in no shape are {categories.taxonomy.labels[categories.background]}"
        f"{f', as are {blank} whole images' if blank else ''}. Where shapes overlap, the smaller wins."
    )
    return listing


def _closest(candidates: Sequence[Entry], parts: Sequence[str], annotations: Entry) -> Entry | None:
    """Among images of one name, the one that shares most of the stated path, then the file's folder or split."""

    def closeness(entry: Entry) -> tuple[int, bool, bool]:
        shared = sum(entry.path.parts[-n:] == tuple(parts[-n:]) for n in range(1, len(parts) + 1))
        return shared, entry.path.is_relative_to(annotations.path.parent), entry.place.split == annotations.place.split

    ranked = sorted(candidates, key=closeness, reverse=True)
    if len(ranked) > 1 and closeness(ranked[0]) == closeness(ranked[1]):
        raise InputError(
            f"{annotations.path} names {'/'.join(parts)}, which could be {ranked[0].path} or {ranked[1].path}. "
            "Put its folder in `file_name`."
        )
    return ranked[0] if ranked else None


def find_labelme(root: Path, files: Sequence[Path]) -> Listing | None:
    pairs = pair(_photos(root, files), entries(root, (path for path in files if path.suffix.lower() == ".json")))
    if not any('"shapes"' in read_text(labels.path) for _, labels, _ in pairs.matched[:20]):
        return None
    listing = to_listing("LabelMe", pairs)
    listing.numbered_by_us = True
    labels: dict[Path, list[str]] = {}
    unfilled = []
    for _, entry, _ in pairs.matched:
        try:
            shapes = read_labelme(entry.path).shapes
        except InputError:  # the survey reports it, with all other unreadable files
            shapes = []
        labels[entry.path] = sorted({shape.label.strip() for shape in shapes if shape.shape_type not in UNFILLED})
        unfilled += [entry.path] * sum(shape.shape_type in UNFILLED for shape in shapes)
    names = sorted({name for found in labels.values() for name in found})
    background = next(filter(is_background, names), BACKGROUND)
    ordered = sorted({background, *names}, key=lambda name: (name != background, name == "__ignore__", name))
    values = {name: value for value, name in enumerate(ordered)}
    named: dict[Value, str] = dict(enumerate(ordered))
    listing.taxonomy = exported_taxonomy(root, named)
    for samples in listing.splits.values():
        drawings = (LabelMeShapes({name: values[name] for name in labels[s.mask]}, 0) for s in samples)
        samples[:] = [dataclasses.replace(sample, annotation=drawing) for sample, drawing in zip(samples, drawings)]
    if unfilled:
        message = (
            f"{len(unfilled)} points and lines have no inside, and are not drawn: {some(dict.fromkeys(unfilled), 3)}."
        )
        listing.problems.append(Problem("warning", message, tuple(map(str, dict.fromkeys(unfilled)))))
    listing.notes.append(f"Pixels in no shape are {background}. Where shapes overlap, the later wins.")
    return listing
