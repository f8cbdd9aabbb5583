"""Feature families. A new one is a module here, and an entry in `AnyFamily`."""

from typing import Annotated

from pydantic import Field

from napari_mmlbp.learn.families.texture import (
    Cooccurrence,
    Lbp,
    Mmlbp,
    PyramidMmlbp,
    Spectrum,
    Structure,
)

AnyFamily = Annotated[
    Lbp | Mmlbp | Cooccurrence | PyramidMmlbp | Structure | Spectrum, Field(discriminator="kind")
]
