"""QuPath's GeoJSON, read and written."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import shapely
from PIL import ImageColor
from shapely.errors import ShapelyError
from shapely.geometry import mapping, shape

from napari_mmlbp.classes import TissueClass
from napari_mmlbp.errors import InputError
from napari_mmlbp.export.destination import new_file
from napari_mmlbp.export.regions import UNCLASSIFIED, Region, Regions
from napari_mmlbp.review.annotations import Annotation, Kind, area_of

LARGEST_FILE = 256 * 2**20
CONFIDENCE = "Confidence"
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, ShapelyError)
_COMPUTED_TYPES = ("detection", "cell", "tile")


def read_geojson(path: str | Path) -> Regions:
    """The regions in a FeatureCollection, a list of Features, one Feature or a bare geometry."""
    path = Path(path)
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(
            f"{path.name} is larger than {LARGEST_FILE >> 20} MB. "
            "Export only the annotations from QuPath, without detections."
        )
    try:
        features = list(_features(json.loads(path.read_bytes())))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{path.name} is not GeoJSON: {error}.") from error
    regions, skipped = [], Counter[str]()
    for number, feature in enumerate(features, 1):
        try:
            geometry = shapely.force_2d(shape(feature["geometry"] or shapely.Polygon()))
            if not np.isfinite(shapely.get_coordinates(geometry)).all():
                raise ValueError("a coordinate is not a number")
            area = area_of(geometry)
            if area.is_empty:
                skipped["points and lines, which have no area"] += 1
            elif any((feature["geometry"].get("plane") or {}).get(axis) for axis in "zt"):
                skipped["on another z plane or time point"] += 1
            else:
                regions.append(_region(area, feature))
        except _DAMAGE as error:
            raise InputError(f"{path.name}: object {number} is damaged ({error}).") from error
    return Regions(path, regions, skipped)


def _features(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _features(item)
    elif not isinstance(node, dict) or "type" not in node:
        raise ValueError("it holds neither features nor geometries")
    elif "features" in node:
        yield from _features(node["features"])
    else:
        yield node if "geometry" in node else {"geometry": node}


def _region(geometry: shapely.Geometry, feature: dict[str, Any]) -> Region:
    properties = feature.get("properties") or {}
    label, colour = _classification(properties.get("classification") or {})
    measured = properties.get("measurements") or {}
    if isinstance(measured, list):
        measured = {each["name"]: each["value"] for each in measured}
    measured = {name: value for name, value in measured.items() if isinstance(value, int | float)}
    ours = properties.get("metadata") or {}
    if "mmlbp_predicted" in ours:
        # A grade that someone changed in QuPath is that person's label.
        if class_key(ours["mmlbp_predicted"]) != class_key(label):
            return Region(geometry, label, colour)
        return Region(geometry, label, colour, measured, True, "accepted", ours.get("mmlbp_model"))
    kind: Any = ours.get("mmlbp_kind")
    if kind in get_args(Kind) and class_key(ours.get("mmlbp_label", "")) == class_key(label):
        return Region(geometry, label, colour, measured, False, kind, ours.get("mmlbp_model"))
    role = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    role = str(role).lower().removeprefix("path").removesuffix("object")
    return Region(geometry, label, colour, measured, role in _COMPUTED_TYPES)


def _classification(given: Any) -> tuple[str, str | None]:
    if not isinstance(given, dict):
        given = {"names": given if isinstance(given, list) else [given]}
    name = str(given.get("name") or ": ".join(given.get("names", ()))).strip() or UNCLASSIFIED
    colour = given.get("color", given.get("colorRGB"))
    if isinstance(colour, list):
        return name, "#" + bytes(map(int, colour[:3])).hex().upper()
    return name, f"#{colour & 0xFFFFFF:06X}" if isinstance(colour, int) else None


def class_key(name: str) -> str:
    """Equal for two spellings of a class. QuPath itself changes the spaces around a colon."""
    return " ".join(name.replace(":", " : ").casefold().split())


def feature(
    geometry: shapely.Geometry,
    role: str,
    tissue: TissueClass | None,
    measurements: dict[str, float] | None = None,
    **metadata: str | None,
) -> dict[str, Any]:
    """One QuPath object of the type `role`. `metadata` lets us know it again on import."""
    properties: dict[str, Any] = {"objectType": role}
    if tissue:
        colour = ImageColor.getrgb(tissue.colour)[:3]
        properties["classification"] = {"name": tissue.name, "color": colour}
    if measurements:
        properties["measurements"] = {
            name: float(value) for name, value in measurements.items() if math.isfinite(value)
        }
    if metadata:
        properties["metadata"] = {f"mmlbp_{key}": text for key, text in metadata.items() if text}
    outline = mapping(shapely.orient_polygons(geometry))
    return {"type": "Feature", "geometry": outline, "properties": properties}


def write_features(path: Path, features: Iterable[dict[str, Any]], overwrite: bool = False) -> None:
    """Stream a FeatureCollection, one feature a line."""
    with new_file(path, overwrite) as scratch, scratch.open("w", encoding="utf-8") as out:
        out.write('{"type": "FeatureCollection", "features": [')
        for index, each in enumerate(features):
            out.write(",\n" if index else "\n")
            out.write(json.dumps(each, allow_nan=False, ensure_ascii=False))
        out.write("\n]}\n")


def write_annotations(
    path: Path,
    annotations: Iterable[Annotation],
    classes: Sequence[TissueClass],
    overwrite: bool = False,
) -> None:
    """Write what a person drew or accepted as QuPath annotations."""
    by_name = {tissue.name: tissue for tissue in classes}
    features = (
        feature(
            each.geometry,
            "annotation",
            by_name[each.label],
            None if each.confidence is None else {CONFIDENCE: each.confidence},
            kind=each.kind,
            label=each.label,
            model=each.model,
        )
        for each in annotations
    )
    write_features(path, features, overwrite)
