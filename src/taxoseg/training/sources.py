"""Open the data sets of a run, under one taxonomy."""

import hashlib
import time
from pathlib import Path
from typing import NamedTuple

from taxoseg.card import model_file
from taxoseg.config import Settings, Source
from taxoseg.console import say, warn
from taxoseg.data.dataset import Dataset, open_dataset
from taxoseg.data.example import Example
from taxoseg.data.layouts import list_samples
from taxoseg.data.merge import merge_taxonomies
from taxoseg.data.splits import with_validation
from taxoseg.data.unlabelled import open_unlabelled
from taxoseg.errors import InputError
from taxoseg.loading import open_model
from taxoseg.taxonomy import Taxonomy
from taxoseg.training.teacher import Teacher


class TrainingData(NamedTuple):
    taxonomy: Taxonomy
    train: list[list[Example]]  # for each data set
    val: list[Example]
    held_out: dict[str, list[Example]]  # the validation images that were drawn from training images, by digest
    most_images: int | None  # how many of a data set's files were checked, if not all
    unlabelled: list[Example]
    teacher: Teacher | None
    teacher_digest: str

    @property
    def sources(self) -> list[list[Example]]:
        """Each gives an equal part of a batch."""
        return [*self.train, *filter(None, [self.unlabelled])]

    def digests(self) -> dict[str, str]:
        """A digest of each thing that the run learns from, or is scored on, by its name."""
        groups = {f"train{f' {i + 1}' * (len(self.train) > 1)}": own for i, own in enumerate(self.train)}
        found = {
            "the classes": _digest([self.taxonomy.parents, self.taxonomy.classes]),
            "the teacher": self.teacher_digest,
        }
        for group, examples in (groups | {"val": self.val, "unlabelled": self.unlabelled}).items():
            for e in examples:
                name = f"{group}/{e.sample.name}"
                facts = [found.get(name), e.image.digest, e.mask.digest, e.turn, e.decoder.nodes(e.mask, e.taxonomy)]
                found[name] = _digest(facts)
        return found

    def digest(self) -> str:
        return _digest(self.digests())

    @property
    def everything(self) -> list[Example]:
        return [example for examples in self.train for example in examples]

    def as_labelled(self) -> Taxonomy:
        """The tree, with a label for each node that some training mask holds."""
        nodes = sorted({node for example in self.everything for node in example.counts() if node >= 0})
        return Taxonomy(self.taxonomy.parents, {node: self.taxonomy[node] for node in nodes}, self.taxonomy.classes)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def open_sources(settings: Settings, most: int | None, deadline: float | None) -> TrainingData:
    teacher_file = model_file(settings.teacher, exports=True) if settings.teacher else None
    if not (sources := settings.data):
        raise InputError("Give a data folder, or both --images and --masks.")
    opened = []
    for done, source in enumerate(sources):
        now = time.monotonic()
        opened.append(_open(source, most, deadline and now + (deadline - now) / (len(sources) - done)))
    taxonomy = merge_taxonomies([own.dataset for own in opened])
    splits = [own.dataset.in_terms_of(taxonomy).splits for own in opened]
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
    held_out = {own.held_out: split["val"] for own, split in zip(opened, splits) if own.held_out}
    checked = max(own.checked for own in opened) or settings.most_images
    if not teacher_file:
        return TrainingData(taxonomy, train, val, held_out, checked, [], None, "")

    teacher = Teacher(open_model(teacher_file, settings.device), taxonomy, str(settings.teacher))
    maskless = [path for own in opened for path in own.maskless]
    unlabelled = open_unlabelled(settings.unlabelled, maskless, taxonomy, checked or most)
    checked = checked or (most if len(unlabelled) == most else None)
    known = {example.image.digest for own in splits for examples in own.values() for example in examples}
    fresh = [example for example in unlabelled if example.image.digest not in known]
    if unlabelled:
        say(f"The teacher labels {len(fresh):,} images; {len(unlabelled) - len(fresh):,} others are labelled already.")
    with teacher_file.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    return TrainingData(taxonomy, train, val, held_out, checked, fresh, teacher, digest)


class _Opened(NamedTuple):
    dataset: Dataset
    held_out: str  # a digest, if a validation split was drawn
    checked: int  # the number of files, if that wasn't all
    maskless: list[Path]


def _open(source: Source, most: int | None, deadline: float | None) -> _Opened:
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
    return _Opened(dataset, held_out, checked if checked < listed else 0, listing.unlabelled)
