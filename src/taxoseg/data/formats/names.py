"""Make a taxonomy from the names that an export gives its values."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from taxoseg.errors import InputError
from taxoseg.taxonomy import IGNORE, MAX_NODES, Taxonomy, Value, from_paths
from taxoseg.taxonomy_file import parse_value

_VOID = {"ignore", "ignored", "ignore_label"}
_USUALLY_VOID = {"void", "unlabeled", "unlabelled"}


def hex_colour(colour: object) -> str | None:
    """`[r, g, b]` or `#rrggbb` from an export. Anything else is passed over, since a colour is only for show."""
    with suppress(InputError):
        value = parse_value(str(colour))
        return value if isinstance(value, str) else None
    return None


def exported_taxonomy(source: Path, names: Mapping[Value, str], groups: Mapping[Value, str] | None = None) -> Taxonomy:
    """`a--b--c` is class c in group b in group a. So is the name `c` with the group `a--b`.

    A name such as `unlabeled` is void, unless that would leave one class with nothing to tell it from.
    """
    if len(set(names.values())) > MAX_NODES:
        raise InputError(f"{source} has {len(set(names.values())):,} classes, over the limit of {MAX_NODES:,}.")
    plain = {value: name.strip("_").lower() for value, name in names.items()}
    void = _VOID | _USUALLY_VOID if len(set(plain.values()) - _VOID - _USUALLY_VOID) > 1 else _VOID
    paths = {
        value: tuple(filter(None, f"{(groups or {}).get(value, '')}--{name}".split("--"))) or (str(value),)
        for value, name in names.items()
        if plain[value] not in void
    }
    distinct = set(paths.values())
    if len({path[0] for path in distinct}) == 1 and all(len(path) > 1 for path in distinct):
        paths = {value: path[1:] for value, path in paths.items()}  # one group over everything says nothing
    uses = Counter(path[-1] for path in set(paths.values()))
    paths = {value: path if uses[path[-1]] == 1 else (*path[:-1], "--".join(path)) for value, path in paths.items()}
    labels = {value: paths[value][-1] if value in paths else IGNORE for value in names}
    try:
        return Taxonomy(from_paths(paths.values()), labels)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def with_void(taxonomy: Taxonomy) -> Taxonomy:
    """Add the custom that 255 is void, where a list of indices leaves it free."""
    indexed = any(isinstance(value, int) for value in taxonomy.labels)
    return taxonomy.relabelled({**taxonomy.labels, 255: IGNORE}) if indexed and 255 not in taxonomy.labels else taxonomy
