"""Open the data sets of a run, under one taxonomy."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from taxoseg.config import Source
from taxoseg.console import say, warn
from taxoseg.data.dataset import Dataset, open_dataset
from taxoseg.data.example import Example
from taxoseg.data.layouts import list_samples
from taxoseg.data.merge import merge_taxonomies
from taxoseg.data.splits import with_validation
from taxoseg.errors import InputError
from taxoseg.files import builtin_names
from taxoseg.taxonomy import Taxonomy


class TrainingData(NamedTuple):
    taxonomy: Taxonomy
    train: list[list[Example]]  # for each data set
    val: list[Example]
    held_out: dict[str, list[Example]]  # the validation images that were drawn from training images, by digest
    most_images: int | None  # how many of a data set's files were checked, if not all

    @property
    def everything(self) -> list[Example]:
        return [example for examples in self.train for example in examples]

    def as_labelled(self) -> Taxonomy:
        """The tree, with a label for each node that some training mask holds."""
        nodes = sorted({node for example in self.everything for node in example.counts() if node >= 0})
        return Taxonomy(self.taxonomy.parents, {node: self.taxonomy[node] for node in nodes}, self.taxonomy.classes)


def open_sources(sources: Sequence[Source], most: int | None, deadline: float | None) -> TrainingData:
    if not sources:
        raise InputError("Give a data folder, or both --images and --masks.")
    opened = []
    for done, source in enumerate(sources):
        now = time.monotonic()
        opened.append(_open(source, most, deadline and now + (deadline - now) / (len(sources) - done)))
    taxonomy = merge_taxonomies([dataset for dataset, _, _ in opened])
    splits = [dataset.in_terms_of(taxonomy).splits for dataset, _, _ in opened]
    train = []
    for own, source in zip(splits, sources):  # the same photo may come again with other labels
        scored = {example.image.digest for other in splits if other is not own for example in other["val"]}
        train.append([example for example in own["train"] if example.image.digest not in scored])
        if dropped := len(own["train"]) - len(train[-1]):
            say(f"{dropped} training images of {source} validate another data set, so they are left out.")
        if not any(node >= 0 for example in train[-1] for node in example.counts()):
            raise InputError(f"No training pixel of {source} has a class. Check `labels:` in taxonomy.yaml.")
    val = [example for own in splits for example in own["val"]]
    counts = " + ".join(f"{len(examples):,}" for examples in train)
    say(f"Data: {counts} training and {len(val):,} validation images, {len(taxonomy)} classes.")
    held_out = {digest: own["val"] for (_, digest, _), own in zip(opened, splits) if digest}
    return TrainingData(taxonomy, train, val, held_out, max(checked for _, _, checked in opened) or None)


def _open(source: Source, most: int | None, deadline: float | None) -> tuple[Dataset, str, int]:
    """The data set, the digest of what was held out, and the number of files checked if that wasn't all."""
    listing = list_samples(source)
    splits, held_out = with_validation(listing.splits)
    dataset = open_dataset(source, listing, splits, most=most, deadline=deadline).accept()
    checked, listed = sum(map(len, dataset.splits.values())), sum(map(len, splits.values()))
    if checked < listed and deadline:
        warn(
            f"There was time to check {checked:,} of {listed:,} images, so only those are used. "
            "`taxoseg inspect` checks all, once."
        )
    if held_out and splits["train"] == splits["val"]:
        warn(f"{source} has one image, so the model is scored on what it learnt from.")
    elif held_out:
        say(f"{source} has no validation split, so {len(splits['val'])} of its images are held out.")
    return dataset, held_out, checked if checked < listed else 0


def absolute(source: Source) -> Source:
    """A source that means the same from any working directory."""
    paths = {key: getattr(source, key) for key in Source.__struct_fields__}
    built_in = source.taxonomy in builtin_names("taxonomies") and not Path(source.taxonomy or "").is_file()
    return Source(
        **{k: v if v is None or (k == "taxonomy" and built_in) else str(Path(v).absolute()) for k, v in paths.items()}
    )
