import numpy as np
import pytest
from stained import NM, amounts, error, picture, raw, spectra

import napari_mmlbp as mm
from napari_mmlbp.io.images import ome_writer
from napari_mmlbp.io.lazy import Computed, window
from napari_mmlbp.spectra.stain_files import write_amounts

FINE = np.arange(400.0, 721.0, 5.0)
LIBRARY = mm.Stains(("haematoxylin", "eosin"), spectra(FINE)[:2], tuple(FINE))


@pytest.mark.parametrize(
    "stains",
    [
        LIBRARY,
        mm.Stains(("=SUM(A1)", "label, née"), np.eye(2, 3), ("red", "green", "blue")),
        mm.Stains(("FITC",), [[0.5, 1, 0.25]], (520, 540, 520), emission=True),
    ],
)
def test_a_library_comes_back_as_it_was(stains, tmp_path):
    mm.write_stains(path := tmp_path / "stains.csv", stains)
    assert mm.read_stains(path).record == stains.record
    assert mm.read_stains(path).id == stains.id
    assert ",=" not in path.read_text("utf-8")


@pytest.mark.parametrize(
    "text",
    [
        "wavelength_nm,DAB\n500,1\n510,0.5\n",
        "My spectra\n\nWavelength (nm);DAB;Signal\r\n500;1,000;Absorbance\r\n\r\n510,0;0,5;\r\n",
        "DAB\tnm\tRemarks\n1e0\t500\tchecked\n5E-01\t510\n",
    ],
)
def test_a_library_may_be_saved_as_spreadsheets_do(text, tmp_path):
    (path := tmp_path / "stains.csv").write_text(text, "utf-8")
    assert mm.read_stains(path).record == (("DAB",), ((1, 0.5),), (500, 510), False)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("path,label\na,b\n", "no library of stains"),
        ("nm,a\n", "1 to 10,000 rows"),
        ("nm,a,b\n500,1,0\n510,1\n", "line 3: '' under b is not a number"),
        ("nm,a\n500,nan\n", "is not a number"),
        ('nm,a\n500,"1,234"\n510,900\n', "line 2: '1,234' under a is unclear"),
        ("nm,a\n0.5,1\n", "no wavelength in nanometres"),
        ("nm,a,A\n500,1,0\n510,0,1\n", "two columns"),
        ("nm,residual\n500,1\n", "is taken"),
        ("nm,a,b\n500,1,2\n510,2,4\n", "b cannot be told from that of a"),
        ("nm,a,b\n500,1,2\n", "2 stains need 2 bands"),
        ("nm,a\n500,0\n", "some above zero"),
        ("nm,a,signal\n500,1,transmittance\n", "must say absorbance or emission"),
        ("band,a\nred,1\nRed,2\n", "line 3: each row needs a band"),
    ],
)
def test_a_bad_library_is_refused_with_the_cause(text, why, tmp_path):
    (path := tmp_path / "stains.csv").write_text(text, "utf-8")
    with pytest.raises(mm.InputError, match=why):
        mm.read_stains(path)


def test_spectra_are_interpolated_but_never_extended():
    cube = raw(true := amounts(), np.array([385.0, 452, 487, 521, 548, 603, 661, 760]))
    bands, there = LIBRARY.on(cube)
    assert bands == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(there.spectra, spectra(cube.wavelengths[bands])[:2], atol=0.01)
    assert (error(mm.unmix(cube, LIBRARY).data, true) < 0.01).all()
    sparse = mm.Stains(LIBRARY.names, spectra([459, 520, 620])[:2], (459, 520, 620))
    assert NM[sparse.on(raw(true))[0]].tolist() == [460, 520, 620]


def test_spectra_for_other_bands_are_refused():
    cube, rgb = raw(amounts()), picture(amounts())
    unnamed = mm.Cube(cube.data)
    few = mm.Stains(("a",), [[1, 2, 3]], ("band 1", "band 2", "band 3"))
    for stains, other in (
        (LIBRARY, rgb),
        (LIBRARY, unnamed),
        (mm.estimate_stains(rgb), cube),
        (few, unnamed),
    ):
        assert not stains.fits(other)
        with pytest.raises(mm.InputError, match="spectra are for"):
            mm.unmix(other, stains)


def test_amounts_are_written_whole_and_each_pixel_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(ome_writer, "_AT_ONCE_BYTES", 2**16)
    stored, read = raw(amounts(shape=(600, 70))), []

    def compute(bands, rows, columns):
        read.append(len(rows) * len(columns))
        return window(stored.data, bands, rows, columns)

    cube = mm.Cube(Computed(stored.data, stored.bands, "u2", compute), NM)
    found = mm.unmix(cube)
    read.clear()
    write_amounts(path := tmp_path / "new/a.ome.tif", found, cube)
    assert sum(read) == 600 * 70 and list(path.parent.iterdir()) == [path]
    np.testing.assert_allclose(mm.read_cube(path).data, found.data, atol=1e-6)
