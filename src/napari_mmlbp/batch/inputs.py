"""Which images a command's INPUT arguments stand for."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from napari_mmlbp.errors import InputError
from napari_mmlbp.formats.folders import find_cubes
from napari_mmlbp.learn.tile_files import SourceMaker, listed_sources
from napari_mmlbp.source import Source

Input = Source | str | PathLike[str]
Inputs = Input | Iterable[Input]


def each_input(inputs: Inputs) -> list[Input]:
    return [inputs] if isinstance(inputs, Source | str | PathLike) else list(inputs)


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt") and not path.is_dir()


def find_sources(
    inputs: Inputs, source_for: SourceMaker = Source, *, single_band_images: bool = False
) -> list[Source]:
    """The cubes among files, folders and tables with a `path` column, in order and each once."""
    sources = [
        source
        for given in each_input(inputs)
        for source in _sources_in(given, source_for, single_band_images)
    ]
    if not sources:
        raise InputError("Give at least one image, folder or table.")
    return list(dict.fromkeys(sources))


def _sources_in(given: Input, source_for: SourceMaker, single_band_images: bool) -> list[Source]:
    if isinstance(given, Source):
        return [given]
    path = Path(given)
    if path.is_dir():
        found = list(map(source_for, find_cubes(path, single_band_images=single_band_images)))
    elif is_table(path):
        found = listed_sources(path, source_for)
    else:
        found = [source_for(path)]
    if not found:
        raise InputError(f"{path}: holds no images.")
    return found
