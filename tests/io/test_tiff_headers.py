"""Small TIFFs that share a header are parsed once, and no other is mistaken for them."""

import numpy as np
import tifffile

import napari_mmlbp as mm


def write(path, seed, wavelengths=(500, 510, 520), pixel_size=0.5):
    values = np.random.default_rng(seed).integers(0, 4000, (3, 40, 41), np.uint16)
    mm.write_ome_tiff(path, mm.Cube(values, wavelengths, pixel_size), compress=False)
    return values


def test_tiles_with_one_header_keep_their_own_pixels(tmp_path, monkeypatch):
    tiles = {(path := tmp_path / f"{seed}.ome.tif"): write(path, seed) for seed in range(3)}
    mm.read_cube(path)
    monkeypatch.setattr(tifffile, "TiffFile", None)
    cubes = list(map(mm.read_cube, tiles))
    for cube, (path, values) in zip(cubes, tiles.items(), strict=True):
        np.testing.assert_array_equal(cube.data, values)
        assert (cube.path, cube.pixel_size) == (path, 0.5)
    assert len({cube.key for cube in cubes}) == 3


def test_a_file_of_the_same_size_keeps_its_own_metadata(tmp_path):
    kinds = [((500, 510, 520), 0.5), ((500, 510, 530), 0.5), ((500, 510, 520), 0.7)]
    paths = [tmp_path / f"{number}.ome.tif" for number in range(3)]
    for path, kind in zip(paths, kinds, strict=True):
        write(path, 0, *kind)
    assert len({path.stat().st_size for path in paths}) == 1
    assert [(tuple(c.wavelengths), c.pixel_size) for c in map(mm.read_cube, paths)] == kinds


def test_opacity_is_judged_in_each_file(tmp_path):
    values = np.random.default_rng(0).integers(1, 250, (64, 64, 4), np.uint8)
    tifffile.imwrite(tmp_path / "bands.tif", values)
    values[..., 3] = 255
    tifffile.imwrite(tmp_path / "opaque.tif", values)
    assert [mm.read_cube(tmp_path / name).bands for name in ("bands.tif", "opaque.tif")] == [4, 3]
