"""Train the starter model, and print the figures for its card (docs/starter-model.md).

python scripts/train_starter.py [DATA], where DATA holds colon-grades and colon-normal.
"""

import sys
from pathlib import Path

import napari_mmlbp as mm
from napari_mmlbp.samples.starter import STARTER_FILE

LARGEST_BYTES = 5_000_000


def main(data: Path) -> None:
    sets = [
        mm.read_tiles(data / name / "manifest.csv") for name in ("colon-grades", "colon-normal")
    ]
    tiles = mm.TileSet(sets[0].tiles + sets[1].tiles)
    model = mm.train(tiles)
    model.save(STARTER_FILE)
    size = STARTER_FILE.stat().st_size
    if size > LARGEST_BYTES:
        sys.exit(f"The model takes {size:,} bytes; the package allows {LARGEST_BYTES:,}.")
    result = mm.evaluate(tiles)
    low, high = result.interval
    print(f"{size:,} bytes; tiles {model.tile_counts}; {model.case_count} cases")
    print(f"Accuracy {result.caption}: {result.accuracy:.1%} (95 % interval {low:.1%}-{high:.1%})")
    print(f"Calibration error: {result.scores.calibration_error:.3f}")
    for status, (share, right) in result.by_status().items():
        print(f"{status}: {share:.1%} of tiles, {right:.1%} of them right")
    for name, row in zip(tiles.classes, result.scores.confusion, strict=True):
        print(name, "graded as", (100 * row / row.sum()).round().astype(int), "%")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[2] / "shared/data")
