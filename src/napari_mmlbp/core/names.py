"""Names that people type, of cases and classes: capitals and spacing do not tell them apart."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

_Key = TypeVar("_Key")


def name_key(name: str) -> str:
    """Equal for names that differ only in capitals or spaces."""
    return " ".join(name.split()).casefold()


def in_one_spelling(
    names: Mapping[_Key, str | None], known: Iterable[str] = ()
) -> dict[_Key, str | None]:
    """Each name as it is `known`, or else as it first comes, with single spaces. Blank is None."""
    spellings = {name_key(name): name for name in known}
    tidy = {key: " ".join((name or "").split()) for key, name in names.items()}
    return {key: spellings.setdefault(name_key(name), name) or None for key, name in tidy.items()}
