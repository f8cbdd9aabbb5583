"""Synthetic microarrays, whose cores lie at known places."""

import numpy as np
import pytest
from slides import disc, slide

from napari_mmlbp.cli import main
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.ome_writer import write_ome_tiff
from napari_mmlbp.project.project import Project
from napari_mmlbp.study.microarray import core_name, cut_cores, find_cores, mapped, read_core_map

SHAPE = 720, 840


def array(degrees=0, lost=(), broken=(), radius=42, jitter=6, seed=0, instrument="rgb"):
    """A slide of 4 × 5 cores, 120 pixels apart, and the centre of each by name."""
    random, angle = np.random.default_rng(seed), np.radians(degrees)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    tissue, centres = np.zeros(SHAPE, bool), {}
    for position in np.ndindex(4, 5):
        if (name := core_name(position)) not in lost:
            offset = turn @ ((np.array(position) - (1.5, 2)) * 120)
            y, x = centres[name] = np.divide(SHAPE, 2) + offset + random.uniform(-1, 1, 2) * jitter
            core = disc(SHAPE, y, x, radius)
            if name in broken:
                core[int(y) - 12 : int(y) + 12] = False
            tissue |= core
    return slide(tissue, instrument=instrument), centres


@pytest.mark.parametrize(
    "how",
    [
        {"degrees": 15, "seed": 1},
        {"degrees": -8, "lost": ["A1", "B3", "D5"], "broken": ["B2", "C4"], "jitter": 12},
        {"lost": ["B1", "B2", "B3", "B4", "B5"], "degrees": 3},
        {"radius": 54, "jitter": 9, "seed": 2},  # some cores touch
        {"instrument": "fluorescence", "lost": ["C3"]},
    ],
)
def test_each_core_gets_the_name_of_its_place(how):
    cube, centres = array(**how)
    cores = find_cores(cube).cores
    assert [core.name for core in cores] == list(centres)
    for core in cores:
        y, x, height, width = core.box
        np.testing.assert_allclose((y + height / 2, x + width / 2), centres[core.name], atol=8)
        assert -8 <= height - 2 * how.get("radius", 42) <= 24


def test_a_biopsy_is_no_microarray():
    with pytest.raises(InputError, match="no microarray"):
        find_cores(slide(disc(SHAPE, 300, 300, 200)))


def write_map(path, rows=4, blank=()):
    names = [core_name(position) for position in np.ndindex(rows, 5)]
    lines = [f"{n},{'' if n in blank else 'P' + n},{'Ca' if '1' in n else 'BH'}" for n in names]
    path.write_text("\n".join(["Core,Patient,Diagnosis", *lines]))
    return path


def test_a_map_that_could_misname_patients_is_refused(tmp_path):
    found = find_cores(array(lost=["A1"])[0])
    with pytest.raises(InputError, match="5 rows and 5 columns, but the slide shows 4 and 5"):
        mapped(found, read_core_map(write_map(tmp_path / "map.csv", rows=5)))
    with pytest.raises(InputError, match="turned or mirrored"):
        mapped(found, read_core_map(write_map(tmp_path / "map.csv", blank=["D5"])))


def test_cores_become_images_with_their_cases_and_own_pixels(tmp_path, capsys):
    cube = array(lost=["B2"])[0]
    write_ome_tiff(tmp_path / "tma.ome.tif", cube)
    command = ["add", tmp_path / "p", tmp_path / "tma.ome.tif", "--core-map"]
    for _ in range(2):
        assert main([*map(str, command), str(write_map(tmp_path / "map.csv"))]) == 0
    assert "only a trace, at B2" in capsys.readouterr().out
    with Project(tmp_path / "p") as project:
        for entry, core in zip(project.cubes, find_cores(cube).cores, strict=True):
            assert (entry.name, entry.case) == (f"tma {core.name}", f"P{core.name}")
            (mark,) = project.labels.annotations(entry.id)
            assert mark.label == ("Ca" if core.position[1] == 0 else "BH")
            np.testing.assert_array_equal(project.cubes.open(entry.id).data, cube.read(core.box))


def test_no_core_shows_a_part_of_another_patients(tmp_path):
    cube, centres = array(degrees=18, radius=54, jitter=2)
    write_ome_tiff(tmp_path / "tma.ome.tif", cube)
    found = find_cores(cube)
    assert any(core.neighbours is not None for core in found.cores)
    images = cut_cores(ImageRef(tmp_path / "tma.ome.tif"), found, tmp_path).images
    for core, image in zip(found.cores, images, strict=True):
        # The tissue mask is exact to a few pixels.
        inner, own = (disc(SHAPE, *centres[core.name], radius) for radius in (52, 54))
        inner, own = (each[core.box.rows, core.box.columns] for each in (inner, own))
        pixels = np.asarray(image.entry.source.open().data)
        np.testing.assert_array_equal(pixels[:, inner], cube.read(core.box)[:, inner])
        assert pixels[:, ~own].min() > 215
