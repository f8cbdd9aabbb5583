"""`mmlbp map`: write a texture map as OME-TIFF, with one channel per band or run of bands."""

import argparse
from pathlib import Path
from typing import Any

from napari_mmlbp.cli._progress import progress_bar
from napari_mmlbp.cli._reading import add_reading_options, source_for
from napari_mmlbp.cli._remarks import print_remarks
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.texture.maps.features import FEATURES, SETTINGS, SETTINGS_USED, MapSettings


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "map",
        help="write a texture map",
        description=__doc__,
        epilog="features:\n" + "\n".join(f"  {n:<20}{f.meaning}" for n, f in FEATURES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cube", metavar="CUBE", help="an image file, or a folder of bands")
    add("--out", type=Path, required=True, metavar="FILE", help="such as entropy.ome.tif")
    add(
        "--feature",
        choices=FEATURES,
        default="entropy",
        metavar="NAME",
        help="see below (default: entropy)",
    )
    add("--bands", metavar="NM", help="such as 500-650,700 or visible (default: all)")
    for name, about in SETTINGS.items():
        default = getattr(MapSettings, name) or "all"
        add(f"--{name}", type=int, metavar="N", help=f"{about['meaning']} (default: {default})")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add_reading_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from napari_mmlbp.export.destination import check_free
    from napari_mmlbp.spectra.bands import parse_bands
    from napari_mmlbp.texture.maps.lazy import save_map, texture_map

    given = {name: value for name in SETTINGS if (value := getattr(options, name)) is not None}
    if idle := given.keys() - SETTINGS_USED[FEATURES[options.feature].family]:
        raise InputError(f"--{min(idle)} has no meaning for the map '{options.feature}'.")
    if options.out.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"{options.out}: a map is an OME-TIFF, so end its name in .ome.tif.")
    check_free(options.out, options.overwrite)
    cube = source_for(options.cube, options).open()
    bands = None if options.bands is None else parse_bands(cube, options.bands)
    texture = texture_map(cube, options.feature, bands=bands, **given)
    with progress_bar() as progress:
        save_map(options.out, texture, progress, overwrite=options.overwrite)
    print_remarks([], [(Path(options.cube), note) for note in cube.assumptions])
    print(f"Wrote {options.out}: {texture.bands} × {texture.height} × {texture.width} values.")
