"""Score masks that any tool has written."""

import functools
from collections.abc import Sequence
from pathlib import Path

import msgspec

from taxoseg.common.console import track
from taxoseg.common.errors import InputError, some
from taxoseg.common.files import CLASSES_FILE, walk
from taxoseg.common.ledger import Ledger
from taxoseg.common.threads import ahead
from taxoseg.data.dataset import open_dataset
from taxoseg.data.example import Example
from taxoseg.data.formats.manifest import read_manifest
from taxoseg.data.formats.masks import read_classes
from taxoseg.data.index import KeptMasks, mask_facts
from taxoseg.data.layouts import list_samples
from taxoseg.data.layouts.folders import entries
from taxoseg.data.layouts.naming import Place
from taxoseg.data.layouts.pairing import Entry, pair
from taxoseg.data.pixels.decoder import UNLISTED, Decoder
from taxoseg.data.pixels.images import is_image, size_text
from taxoseg.data.pixels.masks import read_mask
from taxoseg.data.sample import Listing, Sample
from taxoseg.data.source import Source
from taxoseg.evaluation.metrics import Scores
from taxoseg.evaluation.selection import select
from taxoseg.evaluation.tally import Compared, Tally
from taxoseg.inference.metadata import Provenance
from taxoseg.taxonomy.tree import IGNORE, UNKNOWN, Value


class Predictions:
    """A folder of masks, or the folder that `predict` wrote."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Check the path.")
        if (to := read_manifest(folder).format) != "masks":
            raise InputError(f"{folder} holds {to}, and masks are scored. Run `taxoseg convert {folder} --to masks`.")
        self.folder = folder / "masks" if (folder / "masks").is_dir() else folder
        found = entries(self.folder, filter(is_image, walk(self.folder)))
        self._entries = [entry for entry in found if entry.place.role != "other"]
        whole = self.folder.absolute()
        beside = [whole, *(above.parent for above in (whole, *whole.parents) if above.name == "masks")]
        legend = next((f / CLASSES_FILE for f in beside if (f / CLASSES_FILE).is_file()), None)
        self.names = read_classes(legend) if legend else None
        self.provenance = msgspec.convert(
            Ledger(legend.parent).notes.get("provenance", {}) if legend else {}, Provenance
        )

    def find(self, listing: Listing, split: str, samples: Sequence[Sample]) -> dict[Sample, Path]:
        """The predicted mask for each sample that has one."""
        by_folder = split if listing.divided and split in listing.splits else None
        ours = [entry for entry in self._entries if by_folder is None or entry.place.split in (by_folder, None)]
        wanted = {s: Entry(s.image, Place(None, by_folder, tuple(s.name.split("/")[:-1]))) for s in samples}
        masks = {image: mask.path for image, mask, _ in pair(list(dict.fromkeys(wanted.values())), ours).matched}
        return {sample: masks[image] for sample, image in wanted.items() if image in masks}

    def likeliest(self, listing: Listing) -> str:
        """The split that has a prediction for each image or, if several have, the one that `eval` would take."""
        names = dict.fromkeys([*filter(listing.splits.__contains__, ("val", "test")), *reversed(listing.splits)])
        paths = {name: self.find(listing, name, listing.splits[name]) for name in names}
        found = {name: set(paths[name].values()) for name in names}
        whole = [name for name in names if len(paths[name]) == len(listing.splits[name])]
        whole = [name for name in whole if len(found[name]) == len(self._entries)] or whole
        if rivals := [name for name in whole[1:] if found[name] & found[whole[0]]]:
            raise InputError(
                f"By their names, the masks could be for {whole[0]} or {rivals[0]}. Say which with --split."
            )
        return whole[0] if whole else max(names, key=lambda name: len(paths[name]) / len(listing.splits[name]))


def score_folder(folder: Path, source: Source, split: str | None, groups: str | None) -> Scores:
    """Images that the model trained on are left out, if the folder's record tells which they are."""
    predictions, listing, kept = Predictions(folder), list_samples(source), KeptMasks()

    @functools.cache
    def checked(name: str) -> list[Example]:
        return open_dataset(source, listing, {name: listing.splits[name]}, masks_only=kept).accept().splits[name]

    if not split and len(listing.splits) > 1:
        split = predictions.likeliest(listing)
        split = "val" if split == "train" and "val" not in listing.splits and predictions.provenance.held_out else split
    selection = select(listing.splits, split, checked, predictions.provenance, groups)
    split, examples = selection.split, selection.examples
    paths = predictions.find(listing, split, [example.sample for example in examples])
    if missing := [example.sample.name for example in examples if example.sample not in paths]:
        raise InputError(
            f"{predictions.folder} has no mask for {len(missing)} of the {len(examples)} images in the {split} "
            f"split: {some(missing)}. Predict them, or choose another --split."
        )
    taxonomy = examples[0].taxonomy
    labels: dict[Value, str] = taxonomy.labels
    if predictions.names is not None:
        known = {
            v: IGNORE if n.startswith(UNKNOWN) and n not in taxonomy.index else n for v, n in predictions.names.items()
        }
        labels = {value: name for value, name in known.items() if name == IGNORE or name in taxonomy.index}

    def read(example: Example) -> Compared:
        path = paths[example.sample]
        mask = read_mask(path, example.sample.part)
        facts = mask_facts(mask, blur=False)
        decoder = Decoder([facts], labels)
        truth = example.runs(kept.pop(example.sample, None))
        if facts.shape != truth.shape:
            raise InputError(
                f"{path} is {size_text(facts.shape)}, but its image is {size_text(truth.shape)}. Predict at that size."
            )
        if odd := [v for v, node in zip(decoder.values(facts), decoder.nodes(facts, taxonomy)) if node == UNLISTED]:
            called = [(predictions.names or {}).get(value, value) for value in odd]  # type: ignore[arg-type]
            raise InputError(
                f"{path} holds {some(map(repr, called))}, which the data's classes don't include. Write masks "
                f"with the data's own values, or say what each value means in a {CLASSES_FILE} beside them."
            )
        own_values = predictions.names is None and decoder.values(facts) == list(facts.codes)
        values = mask.runs.through(mask.codes) if own_values else None
        return Compared.of(example, truth, decoder.decode(mask, facts, taxonomy), values)

    tally = Tally(selection)
    for compared in track(ahead(read, examples), "Scoring", len(examples)):
        tally.add(compared)
    return tally.scores()
