"""Splits that are given in list files, such as train.txt."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from taxoseg.data.layouts.naming import split_named
from taxoseg.data.layouts.pairing import fold, left_out
from taxoseg.data.sample import Listing, Problem, Sample
from taxoseg.errors import InputError, some
from taxoseg.files import read_text


def apply_lists(listing: Listing, files: Sequence[Path]) -> None:
    """Divide a data set whose folders don't. A line holds a name or a path, and perhaps more after it."""
    folders: dict[Path, dict[str, Path]] = {}
    for path in files:
        if path.suffix.lower() in (".txt", ".lst", ".csv") and (
            split := split_named(re.sub(r"(?i)[_-]?(list|files|ids)$", "", path.stem))
        ):
            folders.setdefault(path.parent, {})[split] = path
    if not folders:
        return
    lists = folders[min(folders, key=lambda f: (f != listing.lists, f.name != "Segmentation", len(f.parts)))]
    samples = listing.splits["train"]
    by_name: dict[str, list[Sample]] = {}
    for sample in samples:
        for name in dict.fromkeys(
            map(fold, (sample.image.stem, sample.image.name, sample.mask.stem, sample.mask.name))
        ):
            by_name.setdefault(name, []).append(sample)

    splits: dict[str, list[Sample]] = {}
    for split, path in lists.items():
        lines = [line for line in map(str.strip, read_text(path).splitlines()) if line.strip(',;"') and line[0] != "#"]
        found = [_find(line, by_name, path) for line in lines]
        unknown = [line for line, sample in zip(lines, found) if sample is None]
        if unknown := unknown[path.suffix.lower() == ".csv" and found[:1] == [None] :]:  # less a header
            message = f"{len(unknown)} lines of {path} name no labelled image: {some(unknown, 3)}."
            listing.problems.append(Problem("warning", message, (str(path),)))
        if not lines:
            listing.problems.append(Problem("warning", f"{path} is empty.", (str(path),)))
        if any(found):
            splits[split] = [dataclasses.replace(sample) for sample in dict.fromkeys(found) if sample]
    listed = {sample for split in splits.values() for sample in split}
    rest = [sample for sample in samples if sample not in listed]
    if "train" in splits:
        listing.problems += left_out([sample.image for sample in rest], "images are in no list")
    elif rest:
        splits["train"] = rest
    listing.splits = splits
    listing.notes.append(f"Splits: from {some(lists.values())}")


def _find(line: str, by_name: dict[str, list[Sample]], source: Path) -> Sample | None:
    for text in (line, re.split(r"[\t,;]", line)[0], re.split(r"(?<=\.\w{3})\s", line)[0], line.split()[0]):
        path = PurePosixPath(fold(text.strip('" ').replace("\\", "/")))
        if candidates := by_name.get(path.name) or by_name.get(path.stem):
            fits = [s for s in candidates if f"/{path.parent}".endswith(fold(f"/{s.name}".rpartition("/")[0]))]
            fits = [s for s in fits if s.name.count("/") == max(other.name.count("/") for other in fits)]
            if len(candidates) > 1 and len(fits) != 1:
                raise InputError(
                    f"{source}: {line!r} could be {some(s.image for s in candidates)}. Write its folder too."
                )
            return (fits or candidates)[0]
    return None
