"""Feature families. A new one is a module here, and an entry in `AnyFamily`."""

from typing import Annotated

from pydantic import Field

from napari_mmlbp.learn.families.cooccurrence import Cooccurrence
from napari_mmlbp.learn.families.lbp import Lbp, Mmlbp
from napari_mmlbp.learn.families.pyramid import PyramidMmlbp
from napari_mmlbp.learn.families.spectrum import Spectrum
from napari_mmlbp.learn.families.structure import Structure

AnyFamily = Annotated[
    Lbp | Mmlbp | Cooccurrence | PyramidMmlbp | Structure | Spectrum, Field(discriminator="kind")
]
