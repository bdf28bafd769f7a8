"""Ablations: every row of a study, over several seeds."""

import hashlib
import json
import re
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from taxoseg.common.console import say
from taxoseg.common.errors import InputError
from taxoseg.common.files import file_or_builtin, json_text, read_json, read_text, read_yaml
from taxoseg.common.ledger import Ledger
from taxoseg.common.process_group import ProcessGroup
from taxoseg.evaluation.evaluator import Evaluation, images_to_score
from taxoseg.evaluation.metrics import Confusion, Scores
from taxoseg.inference.metadata import LOG_FILE, MODEL_FILE
from taxoseg.inference.model import Model
from taxoseg.models.storage import open_engine
from taxoseg.report.study import Run, curves_csv, mean_curve, study_csv, study_markdown, summarise
from taxoseg.training.planning.presets import preset_for
from taxoseg.training.records.folder import FREE, METRICS_FILE, check_free
from taxoseg.training.settings import Section, Settings, build_settings, dotted, upgraded
from taxoseg.training.start import start

_SHARED_FILE = "settings.json"


class Row(Section, frozen=True):
    name: str
    settings: dict[str, Any] = msgspec.field(default_factory=dict)
    head: str | None = None  # in place of the model's own
    summed: bool = False  # score the top level by its groups' summed probabilities
    paper: float | None = None  # the published mIoU, in percent


class Study(Section, frozen=True):
    rows: list[Row]
    about: str = ""
    tta: bool = False
    settings: dict[str, Any] = msgspec.field(default_factory=dict)  # that every row starts from


def read_study(name: str | Path) -> Study:
    path = file_or_builtin(name, "studies")
    try:
        study = msgspec.convert(read_yaml(path), Study, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a study: {error}.") from None
    rows = [msgspec.structs.replace(row, settings=dotted(study.settings) | dotted(row.settings)) for row in study.rows]
    return msgspec.structs.replace(study, rows=rows) if study.settings else study


def row_settings(row: Row, base: Settings, seed: int) -> Settings:
    changes = {**msgspec.to_builtins(base), **row.settings, "seed": seed}
    if row.head:
        changes["model"] = f"{preset_for(base.model).backbone}/{row.head}"
    for length, other in (("steps", "minutes"), ("minutes", "steps")):
        if length in row.settings:
            changes[other] = changes["pace"] = None
    return build_settings(None, changes)


def run_study(
    name: str | Path, base: Settings, out: Path, seeds: int, split: str | None, processes: ProcessGroup
) -> dict[str, Any]:
    """Train and score whatever `out` doesn't hold yet. Studies in one folder share the runs they have in common.

    A seed is finished for all rows before the next begins, and the tables are written after every run.
    """
    study = read_study(name)
    if seeds < 1:
        raise InputError(f"--seeds must be 1 or more, not {seeds}.")
    tables = [f"{Path(name).stem}{ending}" for ending in (".md", ".csv", ".curves.csv")]
    base = msgspec.convert(processes.on_main(lambda: _claim(out, base, tables)), Settings)
    plan = [(i, row_settings(row, base, base.seed + n)) for n in range(seeds) for i, row in enumerate(study.rows)]
    found: list[list[Run]] = [[] for _ in study.rows]
    result: dict[str, Any] = {}
    for count, (i, settings) in enumerate(plan, 1):
        row = study.rows[i]
        say(f"[{count}/{len(plan)}] {row.name}, seed {settings.seed}")
        folder = out / "runs" / _folder_name(row) / f"seed-{settings.seed}"
        scores = _scores(settings, folder, split, study.tta, processes)
        top = scores["summed"] if row.summed else {**scores, "miou": scores["levels"][0]["miou"]}
        measures = {"miou": scores["miou"], "top_miou": top["miou"], "cross_group_error": top["cross_group_error"]}
        found[i].append(Run(settings.seed, measures, processes.on_main(partial(_curve, folder))))
        begun = [(row, runs) for row, runs in zip(study.rows, found) if runs]
        result = {"study": Path(name).stem, "about": study.about, "split": split or "val"}
        result["rows"] = [summarise(row.name, row.paper, runs, found[0]) for row, runs in begun]
        result["curves"] = [mean_curve(runs) for _, runs in begun]
        if processes.is_main:
            curves = curves_csv([(row.name, runs) for row, runs in begun])
            for table, text in zip(tables, (study_markdown(result), study_csv(result), curves)):
                Ledger(out).write_text(table, text)
    return result


def _scores(settings: Settings, folder: Path, split: str | None, tta: bool, processes: ProcessGroup) -> Scores:
    path = folder / f"scores-{_safe(split or 'val')}{'-tta' * tta}.json"

    def score() -> Scores:
        if not path.exists():
            model = Model(open_engine(folder / MODEL_FILE, settings.device))
            selection = images_to_score(model, settings.data[0], split)
            by_sums = Confusion(model.taxonomy)
            observers = [lambda _, truth, scene: by_sums.add(truth, scene.at_level(1, summed=True))]
            evaluation = Evaluation(selection, tta, observers).of(model)
            top = by_sums.scores()
            summed = {"miou": top["levels"][0]["miou"], "cross_group_error": top["cross_group_error"]}
            Ledger(folder).write_text(path.name, json_text(evaluation.scores() | {"summed": summed}))
        return read_json(path)

    # For a run that has finished, this only checks that its data hasn't changed.
    start(lambda _: settings, folder, overwrite=False, resume=True, started=time.monotonic(), processes=processes)
    return processes.on_main(score)


def _curve(folder: Path) -> list[tuple[int, float]]:
    """The step and the mIoU of each validation that a run made while it trained. Its log may have been removed."""
    lines = read_text(folder / LOG_FILE).splitlines() if (folder / LOG_FILE).exists() else []
    try:
        entries = [json.loads(line) for line in lines]
        return [(entry["step"], entry["sample_miou"]) for entry in entries if entry.get("sample_miou") is not None]
    except ValueError, AttributeError, KeyError:
        raise InputError(f"{folder / LOG_FILE} is damaged. Restore it, or remove it to do without its curve.") from None


def _claim(out: Path, base: Settings, tables: list[str]) -> dict[str, Any]:
    """Give the settings to go on with. Runs made under other settings must never be averaged with these."""
    if base.folds:
        raise InputError("A study scores each run on one split, so it can't take `folds`.")
    ledger, path = Ledger(out), out / _SHARED_FILE
    before = read_json(path) if path.is_file() and (_SHARED_FILE in ledger.files or (out / "runs").is_dir()) else None
    if not isinstance(before, dict) or not {"data", "hsnet"} <= before.keys():
        check_free(out, overwrite=False, mend="Choose another --out.")
        before = None
    elif _SHARED_FILE not in ledger.files or ledger.files[_SHARED_FILE].get("adopted"):  # version 1 kept no record
        ledger.adopt([_SHARED_FILE, *tables])
    if before:  # The study goes on as it began, if that was before some setting existed.
        base = msgspec.structs.replace(base, **{key: value for key, value in upgraded({}).items() if key not in before})
    ledger.check(tables)
    now = {k: v for k, v in base.plain().items() if k in ("data", "unlabelled") or k not in (*FREE, "seed")}
    if before:  # A folder from before a method had some setting holds runs that were made with its default.
        before = {key: value for key, value in dotted(Settings().plain()).items() if "." in key} | dotted(before)
    changed = [key for key, value in dotted(now).items() if before.get(key, value) != value] if before else []
    if before and changed and any((out / "runs").glob(f"*/*/{METRICS_FILE}")):
        was = ", ".join(f"{key}={before[key]}" for key in changed)
        raise InputError(f"{out} holds runs made with {was}. Give the same settings to go on, or another --out.")
    if changed or not before:
        ledger.write_text(_SHARED_FILE, json_text(now))
    return base.plain()


def _folder_name(row: Row) -> str:
    what: Mapping[str, Any] = {**row.settings, **({"head": row.head} if row.head else {})}
    digest = hashlib.sha256(repr(sorted(what.items())).encode()).hexdigest()[:6]
    words = " ".join(str(v) if k == "method" else f"{k.rpartition('.')[2]} {v}" for k, v in what.items())
    return f"{_safe(words)[:80]}-{digest}"


def _safe(text: str) -> str:
    return re.sub(r"\W+", "-", text).strip("-")
