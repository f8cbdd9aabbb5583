"""Each feature through the command line and through Python, and the waits that users meet first.

A command's time includes starting Python. The Python figure is a second call in one session.
`--large` adds a large cube, and 3 and 200 bands.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import big_cubes
from timing import DATA, best, duration, medians, table

import napari_mmlbp as mm
from napari_mmlbp.batch.features import write_features
from napari_mmlbp.batch.predicting import predict_files
from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.geometry import rectangle
from napari_mmlbp.export.case_report import write_report
from napari_mmlbp.export.results import export_results
from napari_mmlbp.export.tiles import export_tiles
from napari_mmlbp.project.project import Project
from napari_mmlbp.texture.maps import save_map, texture_map

SMALL, LARGE = 768, 2048
Feature = tuple[list[object], Callable[[Path], object]]
"""A command's arguments, and the same job in Python given a place to write."""


def command(arguments: list[object], **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "napari_mmlbp", *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - start


def new_place(folder: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=folder)) / "out.ome.tif"  # the only ending that `map` takes


def labelled_project(folder: Path, cube: Path) -> Project:
    """One cube, with a made-up label on every tile."""
    project = Project.create(folder / "project")
    project.configure(tile_size=big_cubes.TILE)
    project.cubes.add(mm.Source(cube))
    boxes = map(project.grid(1).cell, range(len(project.grid(1))))
    labels = [Annotation(rectangle(box), big_cubes.label_at(*box[:2]), "tile") for box in boxes]
    project.labels.annotate(1, labels)
    return project


def features(cube: Path, project: Project, saved: Path) -> dict[str, Feature]:
    (model := mm.train(project.folder)).save(saved)
    with_model = [project.folder, "--model", saved, "--out"]
    return {
        "open": (["info", cube], lambda _: mm.read_cube(cube)),
        "choose 3 bands": (
            ["bands", cube, "--count", 3],
            lambda _: mm.select_bands(mm.read_cube(cube), 3),
        ),
        "entropy map of a band": (
            ["map", cube, "--bands", 500, "--out"],
            lambda out: save_map(out, texture_map(mm.read_cube(cube), bands=[0])),
        ),
        "feature table": (["features", cube, "--out"], lambda out: write_features(cube, out)),
        "train": (
            ["train", project.folder, "--out"],
            lambda out: mm.train(project.folder).save(out),
        ),
        "evaluate, 3 folds": (
            ["evaluate", project.folder, "--split", "tile", "--folds", 3, "--repeats", 1, "--out"],
            lambda _: mm.evaluate(project.folder, split="tile", folds=3, repeats=1),
        ),
        "grade": (["predict", saved, cube, "--out"], lambda out: predict_files(model, cube, out)),
        "export tiles": (
            ["export", project.folder, "--out"],
            lambda out: export_tiles(project, out),
        ),
        "export results": (
            ["results", *with_model],
            lambda out: export_results(project, out, model=model),
        ),
        "case report": (
            ["report", *with_model],
            lambda out: write_report(project, out, model=model),
        ),
    }


def feature_times(bands: int, side: int) -> dict[str, str]:
    times = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cube = big_cubes.envi(folder / "cube.hdr", big_cubes.tissue(bands), side)
        with labelled_project(folder, cube) as project:
            for name, (arguments, work) in features(cube, project, folder / "model.mmlbp").items():
                python = best(lambda work=work: work(new_place(folder)), 1)
                writes = arguments[-1] == "--out"
                shell = min(command(arguments + [new_place(folder)] * writes) for _ in range(2))
                times[name] = f"{duration(shell)} / {duration(python)}"
    return times


def first_waits() -> Iterator[list[object]]:
    picture = min((DATA / "colon-grades" / "Ca").iterdir())
    with tempfile.TemporaryDirectory() as scratch:

        def grade(**environment: str) -> None:
            out = new_place(Path(scratch))
            command(["predict", "colorectal-he", picture, "--out", out], **environment)

        bare, usage, second, first = medians(
            [
                lambda: subprocess.run([sys.executable, "-c", "import numpy"], check=True),
                lambda: command(["--help"]),
                grade,
                lambda: grade(NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=scratch)),
            ],
            rounds=3,
        )
    yield ["for comparison, Python importing NumPy", duration(bare), ""]
    yield ["`mmlbp --help`", duration(usage), f"{usage / bare:.1f}× NumPy"]
    yield ["`mmlbp predict` on one tile", duration(second), f"{second / bare:.1f}× NumPy"]
    yield ["the same, first after an install", duration(first), f"{first / second:.1f}× the second"]


def main(large: bool, waits_only: bool) -> None:
    table(["wait", "time", "ratio"], first_waits())
    if waits_only:
        return
    for side in (SMALL, LARGE) if large else (SMALL,):
        columns = {n: feature_times(n, side) for n in ((3, 16, 200) if large else (16,))}
        table(
            [f"{side}² pixels: command line / Python", *(f"{n} bands" for n in columns)],
            ([name, *(times[name] for times in columns.values())] for name in columns[16]),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--waits-only", action="store_true", help="print only the first table")
    with tempfile.TemporaryDirectory() as bytecode:  # as pip leaves it, whatever is set here
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=bytecode)
        main(**vars(parser.parse_args()))
