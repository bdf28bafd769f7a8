"""Work out how a data set is laid out. A layout yields samples, and reads no pixels."""

from collections.abc import Callable, Sequence
from pathlib import Path

from taxoseg.config import Source
from taxoseg.data.formats.class_lists import is_class_list, names_files, read_class_list
from taxoseg.data.layouts import drawn, folders, published, ultralytics
from taxoseg.data.layouts.lists import apply_lists
from taxoseg.data.layouts.naming import split_named
from taxoseg.data.sample import Listing
from taxoseg.data.tiles import TILE, cut_large
from taxoseg.errors import InputError
from taxoseg.files import walk
from taxoseg.taxonomy import Value
from taxoseg.taxonomy_file import read_taxonomy

# The first that recognises a folder reads it, so the particular come before the general.
LAYOUTS: tuple[Callable[[Path, Sequence[Path]], Listing | None], ...] = (
    published.find_cityscapes,
    published.find_pascal_context,
    published.find_mapillary,
    published.refuse_full_ade20k,
    ultralytics.find_data_file,
    folders.find,
    drawn.find_labelme,
    drawn.find_coco,
    ultralytics.find_polygons,
)
_ORDER = {"train": 0, "val": 1, "test": 2}
_TAXONOMY_FILES = ("taxonomy.yaml", "taxonomy.yml")


def list_samples(source: Source) -> Listing:
    if source.images and source.masks and not source.path:
        listing: Listing | None = folders.given(Path(source.images), Path(source.masks))
        homes = _homes(Path(source.masks).absolute())
        files = [path for home in homes for path in sorted(home.iterdir()) if is_class_list(path)]
    elif source.path and not source.images and not source.masks:
        root, listing, files = _find(Path(source.path))
        homes = [root]
    else:
        raise InputError("Give either a data folder, or both --images and --masks.")
    if listing is None or not listing.splits:
        found = "".join(f" {problem.message}" for problem in listing.problems) if listing else ""
        raise InputError(
            f"Found no image with labels in {source}.{found} Put images in images/ and masks of the same "
            "names in masks/, or name the two folders with --images and --masks."
        )
    own = next((path for home in homes for name in _TAXONOMY_FILES if (path := home / name).is_file()), None)
    if name := source.taxonomy or own:
        listing.stated = read_taxonomy(name)
        listing.notes.append(f"Classes: from {name}")
    if listing.taxonomy is None and not (listing.stated and listing.stated.labels):
        _add_classes(listing, files)
    if not listing.divided:
        apply_lists(listing, files)
    ordered = sorted(listing.splits.items(), key=lambda item: _ORDER.get(item[0], 3))
    listing.splits = {name: cut_large(samples) for name, samples in ordered}
    if tiles := sum(bool(sample.part) for samples in listing.splits.values() for sample in samples):
        listing.notes.append(f"Large rasters are read as {tiles:,} tiles of up to {TILE}x{TILE} pixels.")
    return listing


def _find(path: Path) -> tuple[Path, Listing | None, list[Path]]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir() or path.name in _TAXONOMY_FILES:
        root = path if path.is_dir() else path.parent
        files = walk(root)
        return root, next(filter(None, (layout(root, files) for layout in LAYOUTS)), None), files
    if path.suffix.lower() in (".yaml", ".yml"):
        return path.parent, ultralytics.read_data_file(path), []
    if path.suffix.lower() == ".json":
        path = path.absolute()
        root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
        return root, drawn.find_coco(root, walk(root), only=path), []
    raise InputError(f"{path} is no data set. Give a folder, an Ultralytics .yaml or a COCO .json.")


def _homes(masks: Path) -> list[Path]:
    """Where the classes of --masks are looked for: in that folder and the one above, stepping over a split."""
    return [masks, *masks.parents[: 2 if split_named(masks.name) or split_named(masks.parent.name) else 1]]


def _add_classes(listing: Listing, files: Sequence[Path]) -> None:
    lists = sorted(
        (path for path in files if is_class_list(path) and not names_files(path)), key=lambda path: len(path.parts)
    )
    lists = [path for path in lists if len(path.parts) == len(lists[0].parts)]
    if not lists:
        if name := published.known_classes(listing):
            listing.taxonomy = read_taxonomy(name)
            listing.notes.append(f"Classes: the built-in {name}")
        return
    labels: dict[Value, str] = {}
    for path in lists:
        taxonomy = read_class_list(path)
        if any(labels.setdefault(value, name) != name for value, name in taxonomy.labels.items()):
            raise InputError(f"{lists[0]} and {path} disagree about the classes. Remove one, or write a taxonomy.yaml.")
        if listing.taxonomy is None or len(taxonomy.labels) > len(listing.taxonomy.labels):
            listing.taxonomy, chosen = taxonomy, path
    listing.notes.append(f"Classes: from {chosen}")
