"""How a project refers to files, so that it finds them after it or they have moved."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from napari_mmlbp.source import Source

OWN_CUBES = "cubes"


def with_paths(source: Source, change: Callable[[Path], Path]) -> Source:
    """`source` with `change` applied to its cube's path and to those of its companions."""
    return replace(source, **{name: change(path) for name, path in _paths(source).items()})  # type: ignore[arg-type]


def link(source: Source, folder: Path) -> str:
    """`source` as JSON, with its paths both relative to the project's folder and in full."""
    return json.dumps({"relative": source.to_json(folder), "absolute": source.to_json()})


def follow(text: str, folder: Path) -> Source:
    """Undo `link`, whether the project has moved with its images or without them."""
    stored = json.loads(text)
    near, far = Source.from_json(stored["relative"], folder), Source.from_json(stored["absolute"])
    stayed = {
        name: getattr(far, name)
        for name, path in _paths(near).items()
        if path.parent != folder / OWN_CUBES and not path.exists() and getattr(far, name).exists()
    }
    return replace(near, **stayed)


def moved(source: Source, path: Path) -> Source:
    """`source` with its cube at `path`; lost companions are looked for beside it."""
    beside = with_paths(source, lambda old: old if old.exists() else path.with_name(old.name))
    return replace(beside, path=path)


def _paths(source: Source) -> dict[str, Path]:
    return {name: value for name, value in vars(source).items() if isinstance(value, Path)}
