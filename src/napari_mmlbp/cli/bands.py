"""`mmlbp bands`: choose the few bands that say most, and name those that are unusable."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_mmlbp.cli._progress import progress_bar
from napari_mmlbp.cli._reading import add_reading_options, source_for
from napari_mmlbp.cli._remarks import print_failures, print_remarks
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress

if TYPE_CHECKING:
    from napari_mmlbp.batch.inputs import Account
    from napari_mmlbp.core.cube import Cube
    from napari_mmlbp.spectra.mdi import BandChoice
    from napari_mmlbp.spectra.screening import SampleBoxes


def add_to(commands: Any) -> None:
    parser = commands.add_parser("bands", help="choose bands by MDI", description=__doc__)
    add, off = parser.add_argument, "store_false"
    add("cubes", metavar="CUBE", nargs="+", type=Path, help="images, folders of them, or a project")
    add("--count", type=int, default=5, metavar="N", help="how many bands (default: 5)")
    add("--labelled", action="store_true", help="look only in a project's labelled tiles")
    add("--json", action="store_true", help="print one JSON object; indices count from 0")
    add("--no-screening", dest="screen", action=off, help="allow dead, saturated and noisy bands")
    add("--no-guard", dest="guard", action=off, help="let Θ alone decide, as in the paper")
    add_reading_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from napari_mmlbp.batch.inputs import Account
    from napari_mmlbp.spectra.mdi import select_bands

    account = Account()
    with progress_bar() as progress:
        cubes, regions = _scope(options, account, progress)
        choice = select_bands(
            cubes,
            options.count,
            regions,
            screen=options.screen,
            guard=options.guard,
            progress=progress,
        )
    if options.json:
        said = {name: [[str(p), text] for p, text in each] for name, each in vars(account).items()}
        print(json.dumps(_as_json(cubes[0], choice) | said))
    else:
        print(_in_words(cubes[0], choice))
        print_remarks(account.left_out, account.notes)
    return print_failures("failed and had no part in the choice.", account.failures)


def _scope(
    options: argparse.Namespace, account: "Account", progress: Progress
) -> "tuple[list[Cube], SampleBoxes | None]":
    from napari_mmlbp.batch.inputs import find_sources, open_each
    from napari_mmlbp.project.project import Project, is_project
    from napari_mmlbp.review.band_scope import scope_of

    if any(map(is_project, options.cubes)):
        if len(options.cubes) > 1:
            raise InputError("Give a project on its own, without other images.")
        with Project(options.cubes[0], read_only=True) as project:
            cubes, regions = scope_of(project, labelled=options.labelled, progress=progress)
        account.notes += [(Path(c.path or c.name), note) for c in cubes for note in c.assumptions]
        return cubes, regions
    if options.labelled:
        raise InputError("--labelled needs a project, since that is where labels are kept.")
    sources = find_sources(options.cubes, partial(source_for, options=options), account=account)
    return [cube for _, cube in open_each(sources, account, progress)], None


def _as_json(cube: "Cube", choice: "BandChoice") -> dict[str, Any]:
    nm = cube.wavelengths
    return {
        "indices": choice.indices,
        "wavelengths_nm": None if nm is None else nm[choice.indices].tolist(),
        "rejected": list(choice.rejected),
        "reasons": choice.rejected,
        "order": choice.order,
        "variance_kept": choice.kept,
        "theta_bits": choice.theta,
    }


def _in_words(cube: "Cube", choice: "BandChoice") -> str:
    lines = ["Chosen, in the order found, with the variance of the usable bands kept so far:"]
    for band, kept in zip(choice.order, choice.kept, strict=True):
        lines.append(f"  {cube.band_label(band):<12}{kept * 100:7.2f} %")
    for reason in dict.fromkeys(choice.rejected.values()):
        names = [cube.band_label(band) for band, why in choice.rejected.items() if why == reason]
        lines.append(f"Left out ({reason}): {', '.join(names)}")
    return "\n".join(lines)
