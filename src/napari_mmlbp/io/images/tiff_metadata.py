"""What the dialects of TIFF say about bands and pixel size, as fields of a `Cube`."""

import json
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_mmlbp.io import units
from napari_mmlbp.io.limits import Malformed

Fields = dict[str, Any]
OWN_NAMESPACE = "napari-mmlbp/cube"
"""Of the OME annotation that holds what OME has no place for."""
_GDAL_METADATA = 42112
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_COARSEST_MICROSCOPE_PIXEL = 20.0
"""In micrometres. Resolution tags past it (1,270 per inch) are about screens and printers."""


def describe(tiff: tifffile.TiffFile, series: Sequence[Any], bands: int) -> Fields:
    """The fields for the image made of `series`, which are several if each holds one band."""
    page, kind = series[0].keyframe, series[0].kind
    fields: Fields = {"assumptions": ()}
    if kind == "ome":
        _ome(fields, tiff, tiff.series.index(series[0]), bands)
    elif tiff.is_lsm:
        _lsm(fields, tiff.lsm_metadata or {}, bands)
    elif tiff.is_imagej:
        _imagej(fields, tiff.imagej_metadata or {}, page, bands)
    elif tiff.is_svs and (found := re.search(r"MPP\s*=\s*(\d+[.,]?\d*)", page.description)):
        _set_pixel(fields, *[float(found[1].replace(",", "."))] * 2)
    else:
        _resolution(fields, page)
    if kind == "qpi":
        pages = [ElementTree.fromstring(page.aspage().description) for page in series[0]]
        _set_names(fields, [page.findtext("Name") for page in pages], bands)
    if _GDAL_METADATA in page.tags:
        _gdal(fields, page.tags[_GDAL_METADATA].value, bands)
    if "GDAL_NODATA" in page.tags and not np.isnan(page.nodata):
        fields["nodata"] = float(page.nodata)
    if fields.get("wavelengths") is None:
        _set_wavelengths(fields, units.from_names(fields.get("band_names")))
    return fields


def _set_names(fields: Fields, names: Sequence[str | None], bands: int) -> None:
    if len(names) == bands and all(names):
        fields["band_names"] = tuple(str(name).strip() for name in names)


def _set_wavelengths(fields: Fields, found: units.Wavelengths) -> None:
    fields["wavelengths"] = found[0]
    fields["assumptions"] += found[1]


def _set_pixel(fields: Fields, width: float | None, height: float | None) -> None:
    fields["pixel_size"], notes = units.square_pixel(width, height)
    fields["assumptions"] += notes


def _per_pixel(page: tifffile.TiffPage, *axis_units: str | None) -> list[float | None]:
    return [
        units.micrometres(1 / density, unit) if density else None
        for density, unit in zip(page.resolution, axis_units, strict=True)
    ]


def _resolution(fields: Fields, page: tifffile.TiffPage) -> None:
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    width, height = _per_pixel(page, unit, unit)
    if width and width < _COARSEST_MICROSCOPE_PIXEL and page.resolution[0] != 1:
        _set_pixel(fields, width, height)


def _imagej(fields: Fields, metadata: dict[str, Any], page: tifffile.TiffPage, bands: int) -> None:
    unit = str(metadata.get("unit", ""))
    width, height = _per_pixel(page, unit, str(metadata.get("yunit", unit)))
    if unit not in ("inch", "cm") or (width and width < _COARSEST_MICROSCOPE_PIXEL):
        _set_pixel(fields, width, height)
    _set_names(fields, imagej_labels(metadata)[:bands], bands)


def imagej_labels(metadata: dict[str, Any]) -> list[str]:
    labels = metadata.get("Labels", [])
    return [label.partition("\n")[0] for label in ([labels] if isinstance(labels, str) else labels)]


def _lsm(fields: Fields, metadata: dict[str, Any], bands: int) -> None:
    _set_pixel(fields, *(units.micrometres(metadata.get(f"VoxelSize{a}"), "m") for a in "XY"))
    _set_names(fields, metadata.get("ChannelColors", {}).get("ColorNames", []), bands)
    if len(ranges := metadata.get("ChannelWavelength", ())):
        _set_wavelengths(fields, units.to_nanometres(np.mean(ranges, axis=1), "m", bands))


def _ome(fields: Fields, tiff: tifffile.TiffFile, image: int, bands: int) -> None:
    root = ElementTree.fromstring(tiff.ome_metadata or "")
    pixels = root.findall("{*}Image/{*}Pixels")[image]
    sides = (
        units.micrometres(pixels.get(name), pixels.get(f"{name}Unit", "um"))
        for name in ("PhysicalSizeX", "PhysicalSizeY")
    )
    _set_pixel(fields, *sides)
    channels = pixels.findall("{*}Channel")
    _set_names(fields, [channel.get("Name") for channel in channels], bands)
    emitted = [
        units.micrometres(c.get("EmissionWavelength"), c.get("EmissionWavelengthUnit", "nm"))
        for c in channels
    ]
    if len(emitted) == bands and all(emitted):
        _set_wavelengths(fields, units.to_nanometres(emitted, "um", bands))
    own = root.find(f".//{{*}}CommentAnnotation[@Namespace='{OWN_NAMESPACE}']/{{*}}Value")
    if own is not None:
        _own(fields, json.loads(own.text or "{}"), bands)


def _own(fields: Fields, saved: dict[str, Any], bands: int) -> None:
    if not {"bands", "bad_bands", "seams", "calibrated", "rgb", "nodata", "named"} <= set(saved):
        raise Malformed("its notes on bands and calibration are incomplete")
    if saved["bands"] != bands:  # Another program has taken bands out and kept the annotation.
        return
    for name in ("bad_bands", "seams"):
        fields[name] = tuple(range(bands)[band] for band in saved[name])
    fields.update(calibrated=bool(saved["calibrated"]), rgb=bool(saved["rgb"]) and bands == 3)
    fields["nodata"] = None if saved["nodata"] is None else float(saved["nodata"])
    if not saved["named"]:
        fields["band_names"] = None


def _gdal(fields: Fields, xml: str, bands: int) -> None:
    items = {
        (item.get("name", "").lower(), item.get("sample")): item.text
        for item in ElementTree.fromstring(xml)
    }

    def per_band(name: str) -> list[str | None]:
        return [items.get((name, str(band))) for band in range(bands)]

    _set_names(fields, per_band("description"), bands)
    fields["bad_bands"] = tuple(
        b for b, ok in enumerate(per_band("bbl")) if ok and not units.number(ok)
    )
    if all(listed := per_band("wavelength")):
        unit = items.get(("wavelength_units", "0")) or items.get(("wavelength_units", None))
        _set_wavelengths(fields, units.to_nanometres(listed, unit, bands))
