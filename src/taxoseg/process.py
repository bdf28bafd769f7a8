"""Settings for a process that is all ours, as a command's is. A library call leaves them to its caller."""

import atexit
import gc


def collect_less() -> None:
    """Importing torch makes a million objects that live for good, and searching them takes a third of that time."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
