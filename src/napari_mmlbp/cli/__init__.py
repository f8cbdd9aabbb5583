"""The `mmlbp` command. Each module here adds its subcommands, and imports the product lazily."""

import argparse
import importlib
import io
import pkgutil
import sys
from collections.abc import Sequence
from typing import NoReturn

from napari_mmlbp.core.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\nSee '{self.prog} --help'.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status: 2 for a refusal."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console that lacks a letter still prints
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _Parser(
        prog="mmlbp",
        description="Grade multispectral biopsy images by their texture. For research use only.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}").add_to(commands)
    try:
        options = parser.parse_args(arguments)
        return options.run(options) or 0
    except (InputError, OSError) as error:
        print(f"mmlbp: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("mmlbp: interrupted.", file=sys.stderr)
        return 130
