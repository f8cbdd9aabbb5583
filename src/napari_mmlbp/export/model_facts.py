"""A model in words, for reports."""

from typing import TYPE_CHECKING

from napari_mmlbp.learn.accuracy import accuracy_in_full

if TYPE_CHECKING:
    from napari_mmlbp.learn.model import Model


def model_facts(model: "Model") -> dict[str, str]:
    bands = ", ".join(model.band_labels).replace(" nm,", ",")
    counts = ", ".join(f"{name} {count}" for name, count in model.tile_counts.items())
    cases = {0: "no named case", 1: "1 case"}.get(model.case_count, f"{model.case_count} cases")
    pixels = f" of {model.pixel_size:.4g} µm" if model.pixel_size else ""
    return {
        "Version": model.id,
        "Recipe": f"{model.recipe}: {'; '.join(model.members)}",
        "Bands": bands,
        "Values": "transmittance (calibrated)" if model.calibrated else "as stored in the file",
        "Tiles": f"{model.tile_size} × {model.tile_size} pixels{pixels}",
        "Training tiles": f"{counts}; from {cases}",
        "Accuracy": accuracy_in_full(model),
    }
