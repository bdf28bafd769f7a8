"""A run's log: one JSON object a line, and the same as TensorBoard events if that is installed."""

import json
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from taxoseg.card import LOG_FILE
from taxoseg.files import read_text, write_text
from taxoseg.training.folder import EVENTS


class Log:
    """Each entry is on its way to the disk when the call returns. Without a folder, nothing is written.

    Args:
        started: the `time.monotonic()` that an entry's seconds count from.
        kept: how many of the lines already there lead up to the checkpoint that the run goes on from.
    """

    def __init__(self, folder: Path | None, started: float, kept: int = 0) -> None:
        self.lines, self._started, self._path, self._events = 0, started, folder and folder / LOG_FILE, None
        if not self._path:
            return
        old = read_text(self._path).splitlines(keepends=True)[:kept] if kept and self._path.exists() else []
        old = [line for line in old if line.endswith("}\n")]
        for events in self._path.parent.glob(EVENTS) if self._path.exists() else ():
            events.unlink()
        write_text(self._path, "".join(old))
        self.lines = len(old)
        if find_spec("tensorboard"):
            self._events = self._path.with_name(EVENTS.replace("*", f"{time.time():.0f}.taxoseg"))
            self._add_events([json.loads(line) for line in old])

    def __call__(self, step: int, **fields: Any) -> None:
        if self._path:
            entry = {"step": step, "seconds": round(time.monotonic() - self._started, 2), **fields}
            with self._path.open("a", encoding="utf-8") as file:
                print(json.dumps(entry), file=file)
            self.lines += 1
            self._add_events([entry])

    def _add_events(self, entries: list[dict[str, Any]]) -> None:
        """Without TensorBoard's own writer, whose thread would meet a full disk out of our sight."""
        if not self._events:
            return
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with self._events.open("ab") as file:
            for entry in entries:
                event = Event(step=entry["step"], wall_time=time.time())
                losses = {f"loss/{name}": value for name, value in entry.get("losses", {}).items()}
                for name, value in (entry | losses).items():
                    if isinstance(value, float) and name != "seconds":
                        event.summary.value.add(tag=name, simple_value=value)
                RecordWriter(file).write(event.SerializeToString())
