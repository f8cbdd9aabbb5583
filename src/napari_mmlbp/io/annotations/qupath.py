"""Reading QuPath's GeoJSON."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np
import shapely
from shapely.errors import GEOSException

from napari_mmlbp.core.annotations import Kind
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import area_of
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
    """Read the regions in a FeatureCollection, a list of Features, a Feature or a bare geometry.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    Regions
        In (x, y) pixels. Points, lines and objects on other planes are counted in `skipped`.

    Raises
    ------
    InputError
        If the file is too large or no GeoJSON, or an object in it is damaged.
    """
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
    """Flatten `node`: its nested lists, and the objects that list their members under `key`."""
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


def class_key(name: str) -> str:
    """A key that ignores case and spacing, since QuPath changes the spaces around a colon."""
    return " ".join(name.replace(":", " : ").casefold().split())
