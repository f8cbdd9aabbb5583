import pytest
import shapely
from export_projects import read_rows
from stained import NM, amounts, raw, spectra

import napari_mmlbp as mm
from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.model.training import train
from napari_mmlbp.study.packing import pack_project

KNOWN = mm.Stains(("haematoxylin", "eosin"), spectra()[:2], tuple(NM))


@pytest.fixture
def stained(tmp_path):
    with mm.Project.create(tmp_path / "project") as project:
        project.configure(tile_size=32, recipe="lbp", live=False)
        for seed in range(2):
            mm.write_ome_tiff(path := tmp_path / f"scans/{seed}.ome.tif", raw(amounts(seed)))
            entry = project.cubes.add(mm.Source(path), "one")
            halves = {"BH": shapely.box(32, 0, 96, 128), "Ca": shapely.box(96, 0, 160, 128)}
            project.labels.annotate(entry.id, [Annotation(b, name) for name, b in halves.items()])
        yield project


def test_results_and_maps_give_the_mean_amounts(stained, tmp_path):
    model, true = train(stained.tiles()), [amounts(seed)[1, :, 96:].mean() for seed in range(2)]
    out = mm.export_results(stained, tmp_path / "out", model=model)
    images, (case,) = read_rows(out / "images.csv"), read_rows(out / "cases.csv")
    found = [float(row["mean_eosin_Ca"]) for row in (*images, case)]
    assert found == pytest.approx([*true, sum(true) / 2], abs=0.03)
    (used,) = {row["stain_spectra"] for row in (*images, case)}
    assert mm.read_stains(out / f"stains/{used}.csv").id == used

    mm.predict_files(model, tmp_path / "scans", tmp_path / "run", maps=True)
    for row in read_rows(tmp_path / "run/images.csv"):
        assert row["stain_spectra"] == used
        assert any(value for name, value in row.items() if name.startswith("mean_eosin"))

    stained.configure(stains=(KNOWN.record,))
    mm.export_results(stained, out, model=model, overwrite=True)
    assert read_rows(out / "cases.csv")[0]["stain_spectra"] == KNOWN.id


@pytest.mark.parametrize("way", ["reopen", "copy", "pack", "anonymise"])
def test_a_project_keeps_its_stains(stained, tmp_path, way):
    named = mm.Stains(("DAPI",), [[1, 0]], ("Doe 1", "Doe 2"), emission=True).record
    stained.configure(stains=(KNOWN.record, named))
    folder = stained.folder if way == "reopen" else tmp_path / "other"
    if way == "copy":
        stained.copy_to(folder)
    elif way != "reopen":
        pack_project(stained, folder, anonymise=way == "anonymise")
    stained.close()
    with mm.Project(folder) as project:
        assert project.settings.stains == (KNOWN.record, named)[: 1 if way == "anonymise" else 2]
        assert mm.Stains.of(project.settings.stains[0]).id == KNOWN.id
