"""A run's folder: who may write to it, and whether the run in it can go on. It imports no torch."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import msgspec

from taxoseg.common.errors import InputError, some
from taxoseg.common.files import RUN_FILE, SCRATCH, explained, read_json, replacing, walk
from taxoseg.common.ledger import Ledger
from taxoseg.inference.metadata import CONFIG_FILE, LOG_FILE, MODEL_FILE, damaged
from taxoseg.report.suspects import suspects_file
from taxoseg.training.settings import Settings, dotted, upgraded

METRICS_FILE, REPORT_FILE, HELD_OUT_FILE = "metrics.json", "report.html", "held-out.txt"
CHECKPOINT_FILE, EVENTS = "checkpoint.safetensors", "events.out.tfevents.*.taxoseg"
RUN_VERSION = 3
_RESULTS = (MODEL_FILE, METRICS_FILE, CONFIG_FILE, REPORT_FILE, suspects_file(REPORT_FILE), HELD_OUT_FILE)
_LOCK = ".taxoseg-lock"
_NEXT = "next/"  # holds a run's logs while the results of the run that it replaces are still there

_HOW = ("device", "cache_gb", "memory_gb", "checkpoint_minutes", "accumulate", "recompute", "compile")
FREE = ("data", "unlabelled", *_HOW)
"""The settings that may change when a run is resumed. Data may move, since its content is compared."""

type Request = Callable[[Mapping[str, Any]], Settings]
"""Lays what the user asks for over the settings of a stored run."""


class Record(msgspec.Struct):
    """What a run was started with."""

    settings: dict[str, Any]
    data: dict[str, str] | None = None  # a digest of each thing that it learns from or, once finished, was given
    partial: bool = False  # the clock chose how much of the data that is
    most_images: int | None = None  # and this is how much, once finished
    replacing: bool = False  # the results in the folder are still an earlier run's
    finished: bool = False
    format_version: int = RUN_VERSION


def check_free(path: Path, overwrite: bool, mend: str = "Choose another --out, or add --overwrite.") -> None:
    """Refuse a folder that holds anything but the logs of a run that has nothing to lose.

    With `overwrite`, refuse only one in which a run would replace a file that taxoseg didn't write or that has changed.
    """
    logs = {path / RUN_FILE, path / LOG_FILE, *path.glob(EVENTS)} if (path / RUN_FILE).exists() else set()
    others = (entry for entry in path.glob("[!.]*") if entry not in logs and (entry.is_file() or walk(entry)))
    if not overwrite and any(others):
        if (path / CHECKPOINT_FILE).exists():
            mend = "Add --resume to go on with it, or --overwrite to lose it."
            raise InputError(f"{path} holds an unfinished run. {mend}")
        raise InputError(f"{path} {'already holds a run' if logs else 'is not empty'}. {mend}")
    if not _unrecorded(ledger := Ledger(path)):
        ledger.check([*_RESULTS, LOG_FILE, _NEXT + LOG_FILE, CHECKPOINT_FILE])


def _unrecorded(ledger: Ledger) -> bool:
    """Whether the folder holds a run of version 1, which kept no record of its files."""
    path = ledger.folder / RUN_FILE
    return "run" not in ledger.notes and path.is_file() and b'"format_version":1}' in path.read_bytes()


class RunFolder:
    def __init__(self, path: Path, request: Request, overwrite: bool, resume: bool) -> None:
        self.path, self.ledger = path, Ledger(path)
        self._resumed = resume and (path / RUN_FILE).exists()
        if self._resumed:
            self.record = _read_record(path / RUN_FILE)
            self.settings = request(self.record.settings)
            self._check_settings()
            return
        self.settings = request({})
        if resume and not self.settings.data:
            raise InputError(f"{path} holds no run to resume. Check --out, or give the data and settings to start one.")
        check_free(path, overwrite)
        self.record = Record(self.settings.absolute().plain(), replacing=(path / MODEL_FILE).exists())
        if not (path / RUN_FILE).exists():  # an earlier run's stays until this one is sure to start
            self._write()

    def checkpoint(self) -> bytes | None:
        path = self.path / CHECKPOINT_FILE
        return path.read_bytes() if self._resumed and path.exists() else None

    def check_data(self, data: dict[str, str], excused: Collection[str] = ()) -> None:
        """Refuse data that has changed since the run began. Images with the `excused` names may be gone."""
        before = self.record.data or {}
        kinds = {
            "changed": [name for name in data if before.get(name, data[name]) != data[name]],
            "new": [name for name in data if name not in before],
            "gone": [name for name in before if name not in data and name.partition("/")[2] not in excused],
        }
        if listed := "; ".join(f"{kind}: {some(names, 3)}" for kind, names in kinds.items() if names):
            raise InputError(
                f"The data is not what the run in {self.path} began with ({listed}). Restore it, or start a new run."
            )

    def begin(self, data: dict[str, str], partial: bool, excused: Collection[str]) -> None:
        saved = self._resumed and (self.path / CHECKPOINT_FILE).exists()
        if self.record.data is not None and (saved or not (partial or self.record.partial)):
            self.check_data(data, excused)
        if _unrecorded(self.ledger):
            logs = [LOG_FILE, *(path.name for path in self.path.glob(EVENTS))]
            for name in logs if self._resumed else ():
                self.ledger.reserve(name)
            self.ledger.adopt([*_RESULTS, *logs])
        self.ledger.note(run=True)
        checkpoint = self.ledger.reserve(CHECKPOINT_FILE)
        if not saved:
            checkpoint.unlink(missing_ok=True)
        self.record.data, self.record.partial, self.record.format_version = data, partial, RUN_VERSION
        self._write()

    def log_path(self, name: str) -> Path:
        return self.path / (_NEXT * self.record.replacing + name)

    def restart_logs(self, names: Iterable[str]) -> None:
        """Our own log stays until it is written over, so that a run that is killed as it resumes keeps its history."""
        prefix = _NEXT * self.record.replacing
        log, fresh = prefix + LOG_FILE, [prefix + name for name in names]
        stays = self.ledger.state(log) == "ours" and not self.ledger.files[log].get("adopted")
        for name in (*self._logs(prefix), *fresh):
            if not (stays and name == log):
                self.ledger.remove(name)
        for name in fresh:
            self.ledger.reserve(name)

    def clear_results(self) -> None:
        """Remove those of an earlier run, all together, and bring this run's logs to the top."""
        for name in (*_RESULTS, *(self._logs("") if self.record.replacing else ())):
            self.ledger.remove(name)
        for name in self._logs(_NEXT):
            if self.record.replacing and (self.path / name).exists():
                self.ledger.remove(own := name.removeprefix(_NEXT))
                with explained(self.path / own):
                    (self.path / name).rename(self.ledger.reserve(own))
            self.ledger.remove(name)
        with suppress(OSError):
            (self.path / _NEXT).rmdir()
        self.record.replacing = False
        self._write()

    def finish(self, data: dict[str, str], most_images: int | None) -> None:
        for name in self._logs(""):
            self.ledger.seal(name)
        self.record.data, self.record.most_images, self.record.finished = data, most_images, True
        self._write()
        self.ledger.remove(CHECKPOINT_FILE)

    def _logs(self, prefix: str) -> list[str]:
        patterns = (f"/{prefix}{LOG_FILE}", f"/{prefix}{EVENTS}")
        return [name for name in self.ledger.files if any(map(Path("/", name).match, patterns))]

    def _check_settings(self) -> None:
        stored = msgspec.convert(self.record.settings, Settings)
        was, now = (dotted(settings.absolute().filled(model="default").plain()) for settings in (stored, self.settings))
        free = set(FREE) - ({"data", "unlabelled"} if self.record.finished else set())
        if changed := [name for name in now if now[name] != was[name] and name not in free]:
            cases = (
                f"`{name}` was {'left open' if was[name] is None else was[name]}, not {now[name]}" for name in changed
            )
            raise InputError(
                f"The run in {self.path} has other settings: {some(cases)}. Resume it as it was, or start a new run."
            )

    def _write(self) -> None:
        with replacing(self.path / RUN_FILE, durable=True) as scratch:
            scratch.write_bytes(json.dumps(msgspec.to_builtins(self.record)).encode())


@contextmanager
def claim(path: Path, request: Request, overwrite: bool, resume: bool) -> Iterator[RunFolder]:
    """Hold the folder. The system lets go of it when the process ends, however that happens."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Give a folder for --out.")
    existed, had_run = path.exists(), (path / RUN_FILE).exists()
    lock = filelock.FileLock(path / _LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another run is using {path}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror}. Choose another --out.") from None
    try:
        for scratch in path.glob(f"{SCRATCH}*") if had_run else ():  # what a kill left half written
            scratch.unlink()
        yield RunFolder(path, request, overwrite, resume)
    except InputError:
        if not had_run and "run" not in Ledger(path).notes:  # it never started
            (path / RUN_FILE).unlink(missing_ok=True)
        raise
    finally:
        lock.release()
        if not (path / RUN_FILE).exists():
            with suppress(OSError):
                (path / _LOCK).unlink(missing_ok=True)
                if not existed:
                    path.rmdir()


def _read_record(path: Path) -> Record:
    content = read_json(path)
    if isinstance(content, dict) and content.get("format_version", 1) not in range(1, RUN_VERSION + 1):
        raise InputError(f"{path} has format version {content['format_version']}. Upgrade taxoseg.")
    try:
        record = msgspec.convert(content, Record)
        record.settings = upgraded(record.settings)
        msgspec.convert(record.settings, Settings)
    except msgspec.ValidationError as error:
        raise damaged(path, error) from None
    return record
