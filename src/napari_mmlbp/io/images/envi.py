"""ENVI: a text header beside a file of raw pixels, or beside a TIFF."""

import gzip
import math
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io import units
from napari_mmlbp.io.images.axes import Answers, Raw, layout_of, sizes
from napari_mmlbp.io.images.conversions import FORMAT1_NOTE, noting, with_gains, with_pixel_size
from napari_mmlbp.io.lazy import LazyArray, Whole
from napari_mmlbp.io.limits import MAX_HEADER_BYTES, check_shape, check_text_size

DATA_SUFFIXES = ("", ".raw", ".img", ".dat", ".bil", ".bip", ".bsq", ".bin", ".hyspex", ".cube")
_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_AXES = {"bsq": "CYX", "bil": "YCX", "bip": "YXC"}
_TIFF_SUFFIXES = (".tif", ".tiff", ".TIF", ".TIFF")
_SIZE_KEYS = {"C": "bands", "Y": "lines", "X": "samples"}


def header_of(path: Path) -> Path | None:
    """The header that belongs to a data file, or the header itself."""
    if path.suffix.lower() == ".hdr":
        return path
    stems = (str(path), str(path).removesuffix(path.suffix))
    names = (stem + suffix for stem in stems for suffix in (".hdr", ".HDR"))
    return next(map(Path, filter(os.path.isfile, names)), None)  # much quicker than Path's own


def data_candidates(header: Path) -> list[Path]:
    """The files beside a header that could hold its pixels."""
    base = str(header.with_suffix(""))
    names = (base + case(s) for case in (str.lower, str.upper) for s in DATA_SUFFIXES)
    found = [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113 (much quicker)
    return [p for i, p in enumerate(found) if not any(map(p.samefile, found[:i]))]


def tiff_of(header: Path) -> Path | None:
    """The TIFF that holds a header's pixels: of `a.tif.hdr`, or of an `a.hdr` that says so."""
    base = header.with_suffix("")
    if base.suffix in _TIFF_SUFFIXES:
        return base if base.is_file() else None
    if tiff := next((p for s in _TIFF_SUFFIXES if (p := Path(f"{base}{s}")).is_file()), None):
        with suppress(InputError, OSError):  # It is some other program's header.
            if "tif" in parse_header(header).get("file type", "").lower():
                return tiff
    return None


def header_of_tiff(path: Path) -> Path | None:
    """The header that describes a TIFF, if it has one."""
    header = header_of(path) if path.suffix in _TIFF_SUFFIXES else None
    tiff = header and path.is_file() and tiff_of(header)
    return header if tiff and tiff.samefile(path) else None


def files(path: Path) -> list[Path]:
    """The header and the data file or files of the cube at `path`, which is either."""
    if (header := header_of(path)) is None:
        return [path]
    if header != path:
        return [header, path]
    return [header, tiff] if (tiff := tiff_of(header)) else [header, *data_candidates(header)]


def parse_header(path: Path) -> dict[str, str]:
    """The values by lower-case key, without their braces."""
    check_text_size(path, MAX_HEADER_BYTES)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = [line for line in map(str.strip, text.split("\n")) if line and line[0] != ";"]
    if not lines or not lines[0].upper().startswith("ENVI"):
        raise InputError(f"{path}: is no ENVI header: it does not begin with the word ENVI.")
    header: dict[str, str] = {}
    key, rest = "", iter(lines[1:])
    for line in rest:
        if line[0] != "{":
            name, equals, line = line.partition("=")
            if not equals:
                continue
            key = " ".join(name.lower().replace("_", " ").split())
        parts = [line.strip()]
        while parts[0].startswith("{") and "}" not in parts[-1]:
            parts.append(next(rest, ""))
            if not parts[-1]:
                raise InputError(
                    f"{path}: the header is cut short: {key[:40]!r} has no closing }}."
                )
        header[key] = _without_braces("\n".join(parts))
    return header


def _without_braces(value: str) -> str:
    """What follows the closing brace is a comment."""
    return (value.rpartition("}")[0] if value.startswith("{") else value).strip("{} \t\n")


def read(path: Path, answers: Answers) -> Cube:
    """Read a cube from its header or its data file."""
    header_path = header_of(path)
    if header_path is None:
        raise InputError(f"{path}: its ENVI header, {path.stem}.hdr, is missing.")
    header = parse_header(header_path)
    if "library" in header.get("file type", "").lower():
        raise InputError(f"{path}: is a spectral library (a list of spectra), not an image.")
    if tiff := tiff_of(header_path):
        cube = _tiff_cube(header_path, tiff, header, answers)
        if answers.format1:
            return noting(cube, FORMAT1_NOTE)
    else:
        data, notes = _pixels(header_path, None if path == header_path else path, header)
        cube = Cube(data, assumptions=notes)
    cube = _described(cube, header_path, header)
    gains, offsets = (
        np.array(_per_band(header_path, header, f"data {name} values", cube.bands) or default)
        for name, default in (("gain", 1.0), ("offset", 0.0))
    )
    key = "reflectance scale factor"
    factor = _number(header_path, key, header.get(key, "").partition(";")[0] or "1") or 1
    cube = with_gains(cube, gains / factor, offsets / factor, answers)
    return (
        cube if cube.pixel_size else with_pixel_size(cube, *_pixel_sides(header), answers=answers)
    )


def _tiff_cube(path: Path, tiff: Path, header: dict[str, str], answers: Answers) -> Cube:
    from napari_mmlbp.io.images.tiff import read as read_tiff  # tifffile is slow to import

    cube = read_tiff(tiff, answers)
    bands, *sides = (_integer(path, header, key) for key in _SIZE_KEYS.values())
    stated = bands, *(round(side * by) for side, by in zip(sides, cube.stretch, strict=True))
    if cube.data.shape != stated and not answers.format1:
        raise InputError(
            f"{path}: describes {sizes(stated)} values, but {tiff.name} holds "
            f"{sizes(cube.data.shape)}. Correct the header, or move it away."
        )
    return cube


def _described(cube: Cube, path: Path, header: dict[str, str]) -> Cube:
    """The cube with what the header says about its bands and its no-data value."""
    bands = cube.bands
    names = [name.strip() for name in header.get("band names", "").split(",")]
    band_names = tuple(names) if len(names) == bands and all(names) else cube.band_names
    if "wavelength" in header:
        listed = _numbers(header["wavelength"], bands)
        wavelengths, assumed = units.to_nanometres(listed, header.get("wavelength units"), bands)
    else:
        wavelengths, assumed = units.from_names(band_names)
    bad = (band for band, flag in enumerate(_per_band(path, header, "bbl", bands)) if flag == 0)
    nodata = header.get("data ignore value", "").partition(";")[0]
    return replace(
        noting(cube, *assumed),
        wavelengths=cube.wavelengths if wavelengths is None else wavelengths,
        band_names=band_names,
        rgb=cube.rgb and wavelengths is None,
        bad_bands=tuple(bad) or cube.bad_bands,
        nodata=_number(path, "data ignore value", nodata) if nodata else cube.nodata,
    )


def _number(path: Path, key: str, text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{path}: '{key}' is {text[:30]!r}, which is no number.") from None


def _integer(path: Path, header: dict[str, str], key: str, default: int | None = None) -> int:
    text = header.get(key, "").partition(";")[0].strip()
    if not text and default is not None:
        return default
    if not re.fullmatch(r"\+?[0-9]{1,18}(\.0*)?", text):
        found = f"is {text[:30]!r}, which is no whole number" if text else "is missing"
        raise InputError(f"{path}: the header's '{key}' {found}.")
    return int(text.partition(".")[0])


def _numbers(text: str, count: int) -> list[str]:
    """The entries of a list, also if it was written with decimal commas."""
    entries = re.findall(r"[^,;\s]+", text)
    with_commas = [entry.strip(",").replace(",", ".") for entry in re.findall(r"[^;\s]+", text)]
    return with_commas if len(entries) != count == len(with_commas) else entries


def _per_band(path: Path, header: dict[str, str], key: str, bands: int) -> list[float]:
    """A list with a number for each band; empty if the header has none."""
    entries = _numbers(header.get(key, ""), bands)
    if entries and len(entries) != bands:
        name = "bad band list" if key == "bbl" else f"list of {key}"
        raise InputError(f"{path}: its {name} has {len(entries)} entries for {bands} bands.")
    return [_number(path, key, entry) for entry in entries]


def _pixel_sides(header: dict[str, str]) -> list[float | None]:
    """From `pixel size`, if that is on a microscope's scale; `map info` is about the ground."""
    number = r"\s*([0-9]+\.?[0-9]*(?:e[-+]?[0-9]+)?)\s*,"
    found = re.match(rf"{number}{number}\s*units\s*=\s*(\S+)", header.get("pixel size", ""), re.I)
    sides = [units.micrometres(found[i], found[3]) for i in (1, 2)] if found else []
    return sides if all(side and side < 1000 for side in sides) else []


def _pixels(
    path: Path, data_file: Path | None, header: dict[str, str]
) -> tuple[LazyArray, tuple[str, ...]]:
    size = {axis: _integer(path, header, key) for axis, key in _SIZE_KEYS.items()}
    check_shape(path, tuple(size.values()))
    code, order = _integer(path, header, "data type"), _integer(path, header, "byte order", 0)
    if code not in _TYPES or order > 1:
        raise InputError(f"{path}: data type {code} in byte order {order} cannot be read.")
    if any(re.search("[1-9]", header.get(f"{n} frame offsets", "")) for n in ("major", "minor")):
        raise InputError(f"{path}: has extra bytes between its frames, which cannot be read.")
    dtype = np.dtype("<>"[order] + _TYPES[code])
    notes: tuple[str, ...] = ()
    if not header.get("byte order") and dtype.itemsize > 1:
        notes = ("The header gives no byte order; little-endian is assumed.",)
    offset = _integer(path, header, "header offset", 0)
    end = offset + math.prod(size.values()) * dtype.itemsize
    file = data_file or _data_file(path, end)
    ending = file.suffix[1:].lower()
    implied = "bsq" if size["C"] == 1 else ending if ending in _AXES else "missing"
    interleave = header.get("interleave", implied).lower()
    if not (axes := _AXES.get(interleave.partition(";")[0].strip())):
        raise InputError(f"{path}: the interleave is {interleave[:30]!r}, not bsq, bil or bip.")
    if "interleave" not in header and size["C"] > 1:
        notes += (f"The header gives no interleave; {implied} is assumed, as the data file ends.",)
    shape, layout = [size[axis] for axis in axes], layout_of(axes)

    def unzip() -> np.ndarray:
        with gzip.open(file) as stream:
            stream.seek(offset)
            values = stream.read(end - offset + 1)  # Reading past the end verifies the checksum.
        if len(values) != end - offset:
            raise InputError(f"{file}: unpacked, it is not as long as its header describes.")
        return layout.view(np.frombuffer(values, dtype).reshape(shape))

    if _integer(path, header, "file compression", 0):
        return Whole(file, layout.arrange(shape), dtype, unzip), notes
    return Raw(file, offset, dtype, shape, layout), notes + _check_surplus(file, end, size, offset)


def _check_surplus(file: Path, end: int, size: dict[str, int], offset: int) -> tuple[str, ...]:
    """Refuse a file with room for one more band, row or column: its header would scramble it."""
    surplus = file.stat().st_size - end
    if surplus and any(surplus % ((end - offset) // count) == 0 for count in size.values()):
        raise InputError(
            f"{file}: has {end + surplus:,} bytes, but its header describes {end:,}. "
            "Check the header's bands, lines, samples and data type."
        )
    return (f"The last {surplus:,} bytes of {file.name} are ignored.",) if surplus else ()


def _data_file(header: Path, size: int) -> Path:
    candidates = data_candidates(header)
    if not candidates:
        raise InputError(f"{header}: its data file (such as {header.stem}.raw) is missing.")
    fitting = [path for path in candidates if path.stat().st_size == size]
    if len(fitting) > 1:
        names = " and ".join(path.name for path in fitting)
        raise InputError(f"{header}: {names} both fit this header. Open the one that you mean.")
    return min(candidates, key=lambda path: abs(path.stat().st_size - size))
