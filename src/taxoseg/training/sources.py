"""Open the data sets of a run, under one taxonomy."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from taxoseg.config import Source
from taxoseg.console import say, warn
from taxoseg.data.dataset import Dataset, open_dataset
from taxoseg.data.example import Example
from taxoseg.data.layouts import list_samples
from taxoseg.data.splits import with_validation
from taxoseg.errors import InputError
from taxoseg.files import builtin_names
from taxoseg.taxonomy import Taxonomy


class TrainingData(NamedTuple):
    taxonomy: Taxonomy
    train: list[list[Example]]  # for each data set
    val: list[Example]
    held_out: str  # the digest of `val`, if it was drawn from the training images
    most_images: int | None  # how many files were checked, if not all

    @property
    def everything(self) -> list[Example]:
        return [example for examples in self.train for example in examples]


def open_sources(sources: Sequence[Source], most: int | None, deadline: float | None) -> TrainingData:
    if len(sources) != 1:
        raise InputError("Give one data folder, or both --images and --masks.")
    (source,) = sources
    listing = list_samples(source)
    splits, held_out = with_validation(listing.splits)
    dataset: Dataset = open_dataset(source, listing, splits, most=most, deadline=deadline).accept()
    train, val = dataset.splits["train"], dataset.splits["val"]
    checked, listed = sum(map(len, dataset.splits.values())), sum(map(len, splits.values()))
    if checked < listed and not most:
        warn(
            f"There was time to check {checked:,} of {listed:,} images, so only those are used. `taxoseg inspect` checks all, once."
        )
    if not any(node >= 0 for example in train for node in example.counts()):
        raise InputError(f"Every pixel of the training masks in {source} is void. Check `labels:` in taxonomy.yaml.")
    say(f"Data: {len(train):,} training and {len(val):,} validation images, {len(dataset.taxonomy)} classes.")
    if held_out:
        alone = train[0].sample is val[0].sample
        say(
            "With one image, it is scored on itself."
            if alone
            else "There is no validation split, so those were held out."
        )
    return TrainingData(dataset.taxonomy, [train], val, held_out, checked if checked < listed else None)


def absolute(source: Source) -> Source:
    """A source that means the same from any working directory."""
    paths = {key: getattr(source, key) for key in Source.__struct_fields__}
    built_in = source.taxonomy in builtin_names("taxonomies") and not Path(source.taxonomy or "").is_file()
    return Source(
        **{k: v if v is None or (k == "taxonomy" and built_in) else str(Path(v).absolute()) for k, v in paths.items()}
    )
