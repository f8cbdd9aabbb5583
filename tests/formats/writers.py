"""Writes one array in every supported way, with libraries and not with the code under test."""

import gzip

import h5py
import numpy as np
import scipy.io
import tifffile
import zarr
from formats.slide_writers import czi, lif, nd2
from PIL import Image

ENVI_TYPES = {"u1": 1, "i2": 2, "i4": 3, "f4": 4, "f8": 5, "u2": 12, "u4": 13, "i8": 14, "u8": 15}


def noise(shape=(5, 70, 90), dtype="u2", seed=0):
    return np.random.default_rng(seed).integers(1, 250, shape).astype(dtype)


def wavelengths_for(values):
    return 500.0 + 10 * np.arange(len(values))


def envi(path, values, interleave="bil", order=0, offset=0, extra=None, suffix=".raw"):
    stored = values.transpose(
        {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}[interleave.lower()]
    )
    code = values.dtype.str[1:]
    path.with_suffix(suffix).write_bytes(
        b"x" * offset + stored.astype("<>"[order] + code).tobytes()
    )
    if extra is None:
        listed = ", ".join(map(str, wavelengths_for(values)))
        extra = f"wavelength units = nm\nwavelength = {{{listed}}}"
    bands, lines, samples = values.shape
    path.with_suffix(".hdr").write_text(
        f"ENVI\nsamples = {samples}\nlines = {lines}\nbands = {bands}\nheader offset = {offset}\n"
        f"data type = {ENVI_TYPES[code]}\n"
        f"interleave = {interleave}\nbyte order = {order}\n{extra}\n",
        encoding="utf-8",
    )
    return path.with_suffix(".hdr")


def envi_gzip(path, values):
    header = envi(path, values, extra="file compression = 1")
    path.with_suffix(".raw").write_bytes(gzip.compress(path.with_suffix(".raw").read_bytes()))
    return header


def tiff(path, values, **options):
    path = path.with_suffix(".ome.tif" if options.get("ome") else ".tif")
    tifffile.imwrite(path, values, **{"photometric": "minisblack", **options})
    return path


def ome_tiff(path, values, **options):
    channels = {"EmissionWavelength": wavelengths_for(values).tolist()}
    return tiff(path, values, ome=True, metadata={"axes": "CYX", "Channel": channels}, **options)


def appended_tiff(path, values):
    with tifffile.TiffWriter(path.with_suffix(".tif")) as writer:
        for band in values:
            writer.write(band)
    return path.with_suffix(".tif")


def ome_zarr(path, values, version="0.5", side=32):
    path = path.with_suffix(".zarr")
    root = zarr.open_group(path, mode="w", zarr_format=3 if version == "0.5" else 2)
    datasets = []
    for step in (1, 2):
        level = values[None, :, None, ::step, ::step]
        root.create_array(f"s{step}", data=level, chunks=(1, 1, 1, side, side))
        scale = {"type": "scale", "scale": [1, 1, 1, 250 * step, 250 * step]}
        datasets.append({"path": f"s{step}", "coordinateTransformations": [scale]})
    axes = [{"name": name} for name in "tcz"] + [{"name": n, "unit": "nanometer"} for n in "yx"]
    described = {
        "multiscales": [{"axes": axes, "datasets": datasets}],
        "omero": {"channels": [{"label": f"{nm:g} nm"} for nm in wavelengths_for(values)]},
    }
    root.attrs.update({"ome": described} if version == "0.5" else described)
    return path


def hdf5(path, values, **options):
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file.create_dataset("scan/cube", data=values, **options)
        file["scan/wavelength"] = wavelengths_for(values) / 1000
        file["scan/wavelength"].attrs["units"] = "um"
        file["scan/x"] = np.arange(values.shape[2]) + 400.0
    return path.with_suffix(".h5")


def matlab_5(path, values, nested=False):
    variables = {"cube": values.transpose(1, 2, 0), "wl": wavelengths_for(values)}
    scipy.io.savemat(path.with_suffix(".mat"), {"scan": variables} if nested else variables)
    return path.with_suffix(".mat")


def matlab_73(path, values):
    path = path.with_suffix(".mat")
    with h5py.File(path, "w", userblock_size=512) as file:
        file["cube"] = values.transpose(1, 2, 0).T
        file["lambda"] = wavelengths_for(values)[None]
        for name in file:
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def npy(path, values):
    np.save(path.with_suffix(".npy"), values)
    return path.with_suffix(".npy")


def npz(path, values):
    np.savez_compressed(path.with_suffix(".npz"), cube=values, wavelengths=wavelengths_for(values))
    return path.with_suffix(".npz")


def band_folder(path, values, name="scan7_{nm:g}nm.png"):
    path.mkdir(parents=True)
    for index, (nm, band) in enumerate(zip(wavelengths_for(values), values, strict=True)):
        Image.fromarray(band).save(path / name.format(nm=nm, index=index + 1))
    return path


WRITERS = {
    "envi bsq": lambda p, v: envi(p, v, "bsq"),
    "envi Bil, big-endian, offset": lambda p, v: envi(p, v, "Bil", order=1, offset=13),
    "envi bip": lambda p, v: envi(p, v, "bip"),
    "envi gzip": envi_gzip,
    "ome-tiff": ome_tiff,
    "ome-tiff tiled": lambda p, v: ome_tiff(
        p, v, tile=(32, 48), compression="zlib", predictor=True
    ),
    "ome-tiff strips": lambda p, v: ome_tiff(
        p, v, rowsperstrip=3, compression="lzw", byteorder=">"
    ),
    "imagej": lambda p, v: tiff(p, v, imagej=True, metadata={"axes": "CYX"}),
    "tiff pages": lambda p, v: tiff(p, v, metadata=None, tile=(16, 16)),
    "tiff appended": appended_tiff,
    "tiff planar": lambda p, v: tiff(p, v, planarconfig="separate", compression="zlib"),
    "tiff interleaved": lambda p, v: tiff(
        p, v.transpose(1, 2, 0), planarconfig="contig", tile=(32, 32), compression="zstd"
    ),
    "ome-zarr 0.4": lambda p, v: ome_zarr(p, v, "0.4"),
    "ome-zarr 0.5": ome_zarr,
    "hdf5": hdf5,
    "hdf5 chunked": lambda p, v: hdf5(p, v, chunks=(2, 20, 40), compression="gzip"),
    "matlab 5": matlab_5,
    "matlab 5 struct": lambda p, v: matlab_5(p, v, nested=True),
    "matlab 7.3": matlab_73,
    "npy": npy,
    "npy fortran": lambda p, v: npy(p, np.asfortranarray(v)),
    "npz": npz,
    "band folder": band_folder,
    "microscope czi": czi,
    "microscope lif": lif,
    "microscope nd2": nd2,
}
