import threading

import numpy as np
import pytest
import tifffile
from driving import review_in
from napari.components import ViewerModel

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import rectangle
from napari_mmlbp.core.grid import Box
from napari_mmlbp.io.lazy import Computed, window
from napari_mmlbp.texture.lbp import mmlbp_codes, mmlbp_histograms
from napari_mmlbp.texture.maps import texture_map
from napari_mmlbp.ui.cube_view import Preview
from napari_mmlbp.ui.texture_tab import TextureSection

DATA = np.random.default_rng(0).integers(0, 1000, (5, 96, 300), np.uint16)


@pytest.fixture
def section(qtbot):
    section = TextureSection(*review_in(ViewerModel()))
    qtbot.addWidget(section)
    section.show()
    with section.controller.edit() as project:
        project.configure(live=False, tile_size=32)
    section.controller.visit(Cube(DATA, [500, 510, 520, 530, 540], pixel_size=0.5))
    section.controller.jobs.finish()
    return section


def select(section, feature):
    section.feature.setCurrentIndex(section.feature.findData(feature))
    section.feature.activated.emit(0)


def maps(section):
    section.controller.jobs.finish()
    return [layer for layer in section.view.viewer.layers if layer.metadata.get("mmlbp_derived")]


def test_a_map_lies_exactly_on_the_cube_and_holds_the_librarys_values(section):
    section.form.fields["stride"].setValue(4)
    section.show_button.click()
    (layer,) = maps(section)
    expected = texture_map(section.state.cube, "entropy", stride=4).data[2]
    np.testing.assert_array_equal(layer.data[:], expected)
    assert layer.get_value(layer.data_to_world((5, 70)), world=True) == expected[5, 70]
    corner = section.view.cubes.to_cube(layer.data_to_world((1.5, 2.5)))
    assert corner == pytest.approx((7.5, 11.5))
    assert layer.colorbar.visible
    assert section.view.viewer.layers.selection.active is section.view.cubes.layer


def test_the_map_follows_the_settings_and_the_bands_until_kept(section):
    section.show_button.click()
    first = maps(section)
    select(section, "mmlbp")
    with section.controller.edit() as project:
        project.configure(bands=(0, 2, 3))
    (layer,) = maps(section)
    np.testing.assert_array_equal(layer.data[:], mmlbp_codes(DATA[[0, 2, 3]], 1)[1])
    assert [layer] == first
    assert layer.contrast_limits == [-0.5, 39.5]
    assert "30 to 39" in section.legend.text()
    section.keep.click()
    select(section, "spatial")
    section.show_button.click()
    assert len(maps(section)) == 2
    section.controller.visit(Cube(DATA[:2, :50]))
    assert maps(section) == []


def test_a_setting_that_cannot_work_is_explained(section):
    section.form.fields["subset"].setValue(9)
    section.show_button.click()
    assert maps(section) == []
    assert "at most 5" in section.state.notice.text


def test_saving_writes_every_chosen_band(section, tmp_path):
    with section.controller.edit() as project:
        project.configure(bands=(1, 4))
    select(section, "spatial")
    section.save_map(tmp_path / "map.ome.tif")
    section.controller.jobs.finish()
    expected = mmlbp_codes(DATA[[1, 4]], 1) % 10
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "map.ome.tif"), expected)


def test_the_inspected_tile_beside_each_class(section):
    marks = [Annotation(rectangle(Box(0, 0, 32, 64)), "BH")]
    with section.controller.edit() as project:
        project.labels.annotate(section.state.entry.id, marks, "Outline")
    section.controller.inspect(40, 70)
    section.controller.jobs.finish()

    def histogram(y, x):
        return mmlbp_histograms(DATA[:, y : y + 32, x : x + 32], [1])[0, 2]

    np.testing.assert_allclose(section.histogram.tile, histogram(32, 64))
    assert list(section.histogram.means) == ["BH"]
    np.testing.assert_allclose(
        section.histogram.means["BH"], (histogram(0, 0) + histogram(0, 32)) / 2
    )


def test_blocks_are_computed_off_the_interface_thread_from_the_middle_of_the_view(
    section, monkeypatch
):
    monkeypatch.setenv("MMLBP_THREADS", "1")
    calls = []

    def compute(bands, rows, columns):
        calls.append((threading.current_thread(), rows.start, columns.start))
        return window(DATA, bands, rows, columns)

    section.controller.in_sight = Box(64, 192, 32, 32)
    preview = Preview(
        section.controller,
        section.view.cubes,
        Cube(Computed(DATA, 5, DATA.dtype, compute)),
        1,
        block=32,
        contrast_limits=(0, 1),
    )
    preview.show()
    section.controller.jobs.finish()
    assert calls[0][1:] == (64, 192)
    assert len(calls) == 3 * 10
    assert threading.main_thread() not in {call[0] for call in calls}
    np.testing.assert_array_equal(preview.layer.data[:], DATA[1])


def test_a_large_plane_gets_coarser_levels_and_asarray_is_never_partial(section):
    wide = np.tile(DATA[:1], (1, 1, 8))
    preview = Preview(section.controller, section.view.cubes, Cube(wide), 0, contrast_limits=(0, 1))
    assert [level.shape for level in preview.layer.data] == [(96, 2400), (48, 1200), (24, 600)]
    np.testing.assert_array_equal(np.asarray(preview.layer.data[1]), wide[0, ::2, ::2])
    assert np.isnan(preview.layer.data[2]).all()
    preview.show()
    section.controller.jobs.finish()
    assert preview.layer.get_value(preview.layer.data_to_world((8, 2000)), world=True) == (
        2,
        wide[0, 8, 2000],
    )


def test_a_failed_read_is_reported_once(section):
    def fail(*_):
        raise InputError("slide.tif: the file is gone.")

    Preview(
        section.controller,
        section.view.cubes,
        Cube(Computed(DATA, 1, float, fail)),
        0,
        contrast_limits=(0, 1),
    ).show()
    section.controller.jobs.finish(timeout=10)
    assert section.state.notice.text == "slide.tif: the file is gone."
