"""Faults in what the user gave us."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A fault that the user can mend. The message names the file, the cause and the mend."""


def some(items: Iterable[object], most: int = 5) -> str:
    """List the first few items for a message, and count the rest."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def hint(name: str, known: Iterable[str]) -> str:
    """End a message about an unknown name with the nearest known one, or else the choices."""
    choices = list(known)
    close = difflib.get_close_matches(name, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {some(choices, 12)}."
