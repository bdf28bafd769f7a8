"""Claim a folder and start, or go on with, the run in it. Faults in the request are found before torch is loaded."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from taxoseg.config import Settings
from taxoseg.console import say
from taxoseg.files import read_json
from taxoseg.metrics import Scores
from taxoseg.team import Team
from taxoseg.training.folder import METRICS_FILE, Request, RunFolder, claim


def start(request: Request, out: Path, overwrite: bool, resume: bool, started: float, team: Team) -> Scores:
    """`started` is the `time.monotonic()` from which `minutes` counts."""
    folder: RunFolder | None = None

    def enter() -> tuple[dict[str, Any], Scores | None]:
        nonlocal folder
        folder = stack.enter_context(claim(out, request, overwrite, resume))
        return folder.settings.plain(), read_json(out / METRICS_FILE) if folder.finished else None

    with ExitStack() as stack:
        settings, scores = team.lead(enter)
        if scores:
            say(f"The run in {out} has finished already.")
            return scores
        from taxoseg.training.run import run

        return run(msgspec.convert(settings, Settings), out, folder, started, team)
