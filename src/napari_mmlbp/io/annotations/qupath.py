"""QuPath's GeoJSON, read and written."""

import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import shapely
from PIL import ImageColor
from shapely.errors import GEOSException
from shapely.geometry import mapping

from napari_mmlbp.core.annotations import Annotation, Kind
from napari_mmlbp.core.classes import IGNORE, TissueClass
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import area_of
from napari_mmlbp.export.destination import new_file
from napari_mmlbp.io.annotations.regions import UNCLASSIFIED, Region, Regions

LARGEST_FILE = 256 * 2**20
CONFIDENCE = "Confidence"
IGNORED = "Ignore*"
"""QuPath's name for our built-in Ignore class."""
LARGEST_COORDINATE = 1e9
_COMPUTED_TYPES = ("detection", "cell", "tile")
_WITHOUT_AREA = ("point", "multipoint", "linestring", "multilinestring", "linearring")
_JSON_TYPES: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


class _DamageError(Exception):
    """Says what is wrong with a part of a file."""


def read_geojson(path: str | Path) -> Regions:
    """The regions in a FeatureCollection, a list of Features, one Feature or a bare geometry."""
    path = Path(path)
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(
            f"{path.name} is larger than {LARGEST_FILE >> 20} MB. "
            "Export only the annotations from QuPath, without detections."
        )
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not GeoJSON: {error}.") from error
    regions, skipped = [], Counter[str]()
    for number, feature in enumerate(_members(content, "features"), 1):
        if not isinstance(feature, dict) or "type" not in feature:
            raise InputError(f"{path.name} is not GeoJSON: object {number} has no type.")
        try:
            geometry = _field(feature, "geometry", dict) if "geometry" in feature else feature
            area = _area(geometry)
            if area.is_empty:
                skipped["points and lines, which have no area"] += 1
            elif any(_field(geometry, "plane", dict).get(axis) for axis in "zt"):
                skipped["on another z plane or time point"] += 1
            else:
                regions.append(_region(area, feature))
        except _DamageError as error:
            raise InputError(f"{path.name}: object {number} is damaged ({error}).") from error
    return Regions(path, regions, skipped)


def _members(node: Any, key: str) -> Iterator[Any]:
    """What is in `node`, however deep in lists and in collections that list it under `key`."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting += reversed(node)
        elif isinstance(node, dict) and key in node:
            waiting.append(node[key])
        else:
            yield node


def _checked(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise _DamageError(f"{what} is not {_JSON_TYPES[kind]}")
    if isinstance(value, str) and re.search(r"[\x00\ud800-\udfff]", value):
        raise _DamageError(f"{what} holds a broken character")
    return value


def _field(node: dict[str, Any], key: str, kind: type) -> Any:
    """The value of `key`, which must be of that `kind`; an empty one if there is none."""
    return _checked(node.get(key) or kind(), kind, f"'{key}'")


def _is_number(value: Any, largest: float = sys.float_info.max) -> bool:
    return type(value) in (int, float) and abs(value) <= largest


def _area(geometry: dict[str, Any]) -> shapely.Geometry:
    """The valid area of a GeoJSON geometry, which is empty for points and lines."""
    parts = []
    for member in _members(geometry or [], "geometries"):
        kind = _field(_checked(member, dict, "a geometry"), "type", str).lower()
        if kind in ("polygon", "multipolygon"):
            given = _checked(member.get("coordinates"), list, "'coordinates'")
            polygons = [_polygon(rings) for rings in ([given] if kind == "polygon" else given)]
            parts.append(polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons))
        elif kind not in _WITHOUT_AREA:
            raise _DamageError("its type is no kind of geometry")
    try:
        return area_of(parts[0] if len(parts) == 1 else shapely.GeometryCollection(parts))
    except GEOSException as error:
        raise _DamageError("its outline crosses itself in a way that cannot be mended") from error


def _polygon(rings: Any) -> shapely.Polygon:
    outlines = [_ring(ring) for ring in _checked(rings, list, "a polygon")]
    return shapely.Polygon(outlines[0], outlines[1:]) if outlines else shapely.Polygon()


def _ring(points: Any) -> np.ndarray:
    if len(_checked(points, list, "an outline")) < 3:
        raise _DamageError("an outline has fewer than three corners")
    for point in points:
        pair = _checked(point, list, "a corner")[:2]
        if len(pair) < 2 or not all(_is_number(each, LARGEST_COORDINATE) for each in pair):
            raise _DamageError(f"a corner is not two numbers within ±{LARGEST_COORDINATE:,.0f}")
    corners = np.array([point[:2] for point in points], float)
    return np.where(abs(corners) < 1e-30, 0, corners)  # products of smaller ones underflow in GEOS


def _region(geometry: shapely.Geometry, feature: dict[str, Any]) -> Region:
    properties = _field(feature, "properties", dict)
    label, colour = _classification(properties.get("classification") or {})
    measured = _measurements(properties.get("measurements") or {})
    ours = _field(properties, "metadata", dict)
    predicted, kind, marked, model = (
        _field(ours, f"mmlbp_{key}", str) for key in ("predicted", "kind", "label", "model")
    )
    if predicted:
        # A grade that someone changed in QuPath is that person's label.
        if class_key(predicted) != class_key(label):
            return Region(geometry, label, colour)
        return Region(geometry, label, colour, measured, True, "accepted", model or None)
    if kind in get_args(Kind) and class_key(marked) == class_key(label):
        return Region(geometry, label, colour, measured, False, kind, model or None)
    role = _field(properties, "objectType", str) or _field(properties, "object_type", str)
    if not role and isinstance(feature.get("id"), str):
        role = feature["id"]
    role = role.lower().removeprefix("path").removesuffix("object")
    return Region(geometry, label, colour, measured, role in _COMPUTED_TYPES)


def _measurements(given: Any) -> dict[str, float]:
    """Those that are finite numbers. QuPath writes the others as text, such as "NaN"."""
    if isinstance(given, list):
        listed = (_checked(each, dict, "a measurement") for each in given)
        given = {_field(each, "name", str): each.get("value") for each in listed}
    named = _checked(given, dict, "'measurements'")
    return {name: float(value) for name, value in named.items() if _is_number(value)}


def _classification(given: Any) -> tuple[str, str | None]:
    if not isinstance(given, dict):
        given = {"names": given if isinstance(given, list) else [given]}
    parts = [given["name"]] if given.get("name") else _field(given, "names", list)
    names = (str(p) if _is_number(p) else _checked(p, str, "a class's name") for p in parts)
    name = ": ".join(names).strip() or UNCLASSIFIED
    return name, _colour(given.get("color", given.get("colorRGB")))


def _colour(given: Any) -> str | None:
    """`#RRGGBB`, or None for what is no colour: a region is as good without one."""
    if isinstance(given, int):
        return f"#{given & 0xFFFFFF:06X}"
    rgb = given[:3] if isinstance(given, list) else []
    if len(rgb) == 3 and all(_is_number(part, 255) and part >= 0 for part in rgb):
        return "#" + bytes(map(int, rgb)).hex().upper()
    return None


def _qupath_name(name: str) -> str:
    return IGNORED if name == IGNORE.name else name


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
        properties["classification"] = {"name": _qupath_name(tissue.name), "color": colour}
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
    by_name = {tissue.name: tissue for tissue in (IGNORE, *classes)}
    features = (
        feature(
            each.geometry,
            "annotation",
            by_name[each.label],
            None if each.confidence is None else {CONFIDENCE: each.confidence},
            kind=each.kind,
            label=_qupath_name(each.label),
            model=each.model,
        )
        for each in annotations
    )
    write_features(path, features, overwrite)
