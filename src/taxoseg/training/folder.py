"""A run's folder."""

import json
import time
from pathlib import Path

from taxoseg.card import MODEL_FILE
from taxoseg.errors import InputError
from taxoseg.files import walk, write_text

CONFIG_FILE, METRICS_FILE, LOG_FILE, HELD_OUT_FILE = (
    "config.yaml",
    "metrics.json",
    "log.jsonl",
    "held-out.txt",
)


def check_free(path: Path, overwrite: bool, mend: str = "Choose another --out, or add --overwrite.") -> None:
    """Refuse a folder that holds anything but the log of a run that never finished."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Give a folder for --out.")
    if not overwrite and any(file != path / LOG_FILE for file in walk(path)):
        what = "already holds a run" if (path / MODEL_FILE).exists() else "is not empty"
        raise InputError(f"{path} {what}. {mend}")


class Log:
    """One JSON object a line, each with the seconds since the run began. Starting it makes the folder."""

    def __init__(self, folder: Path, started: float) -> None:
        self._path, self._started = folder / LOG_FILE, started
        write_text(self._path, "")

    def __call__(self, **fields: object) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            print(json.dumps({"seconds": round(time.monotonic() - self._started, 2), **fields}), file=file)
