"""`python -m napari_mmlbp` is the `mmlbp` command."""

import sys

from napari_mmlbp.cli import main

if __name__ == "__main__":
    sys.exit(main())
