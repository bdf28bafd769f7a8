"""A run's folder, and its log."""

import json
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from taxoseg.card import LOG_FILE, MODEL_FILE
from taxoseg.errors import InputError
from taxoseg.files import walk, write_text

METRICS_FILE, REPORT_FILE, HELD_OUT_FILE = "metrics.json", "report.html", "held-out.txt"
_EVENTS = "events.out.tfevents.*"


def check_free(path: Path, overwrite: bool, mend: str = "Choose another --out, or add --overwrite.") -> None:
    """Refuse a folder that holds anything but the logs of a run that never finished."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Give a folder for --out.")
    logs = {path / LOG_FILE, *path.glob(_EVENTS)} if (path / LOG_FILE).exists() else set()
    others = (entry for entry in path.glob("[!.]*") if entry not in logs and (entry.is_file() or walk(entry)))
    if not overwrite and any(others):
        raise InputError(f"{path} {'already holds a run' if (path / MODEL_FILE).exists() else 'is not empty'}. {mend}")


class Log:
    """One JSON object a line, and the same as TensorBoard events if that is installed. It makes the folder."""

    def __init__(self, folder: Path, started: float) -> None:
        self._path, self._started = folder / LOG_FILE, started
        for old in folder.glob(_EVENTS) if self._path.exists() else ():
            old.unlink()
        write_text(self._path, "")
        self._board = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(folder))

    def __call__(self, step: int, **fields: Any) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            print(
                json.dumps({"step": step, "seconds": round(time.monotonic() - self._started, 2), **fields}), file=file
            )
        losses = {f"loss/{name}": value for name, value in fields.pop("losses", {}).items()}
        for name, value in (fields | losses).items():
            if self._board and isinstance(value, float):
                self._board.add_scalar(name, value, step)

    def close(self) -> None:
        if self._board:
            self._board.close()
