"""`mmlbp train`."""

import argparse
from pathlib import Path

from napari_mmlbp.cli._learning import add_learning_options, labelled_tiles
from napari_mmlbp.cli._progress import progress_bar
from napari_mmlbp.core.errors import InputError


def add_to(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("train", help="train a model on labelled tiles")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="a .mmlbp file")
    add_learning_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from napari_mmlbp.api import train
    from napari_mmlbp.batch.cluster import cluster
    from napari_mmlbp.model.metrics import uncertainty

    out = options.out
    if out.is_dir() or (out.exists() and out.stat().st_size and not _is_model(out)):
        raise InputError(f"{out}: exists and is not a model. Give another name for --out.")
    with cluster(options.scheduler) as mapper, progress_bar() as progress:
        tiles = labelled_tiles(options, progress)
        model = train(
            tiles, options.recipe, search=options.search, progress=progress, mapper=mapper
        )
    model.save(out)
    counts = ", ".join(f"{name} {count}" for name, count in model.tile_counts.items())
    cases = f" from {model.case_count} case(s)" if model.case_count else ""
    for note in model.notes:
        print(note)
    total, validation = sum(model.tile_counts.values()), model.validation
    print(f"Trained '{model.recipe}' on {total} tiles of {model.tile_size} pixels{cases}.")
    print(
        f"Tiles: {counts}. Bands: {len(model.band_labels)} of {model.extractor.intake.cube_bands}."
    )
    print(
        f"Accuracy {validation.caption}: {100 * validation.accuracy:.1f} % ({uncertainty(model)})"
    )
    print(f"Saved {out}")


def _is_model(path: Path) -> bool:
    """Whether a file is a model. A zip's directory may be damaged, so only its start is read."""
    with path.open("rb") as file:
        start = file.read(4096)
    return start.startswith(b"PK") and b"model.json" in start
