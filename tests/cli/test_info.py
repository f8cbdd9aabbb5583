import json

import numpy as np
import pytest
from formats.writers import envi, noise, npy

from napari_mmlbp.cli import main


def test_json_with_typed_answers(tmp_path, capsys):
    path = npy(tmp_path / "a", noise((20, 30, 4)))
    typed = ["--axes", "YXC", "--wavelengths", "500:50:650", "--pixel-size", "0,5"]
    assert main(["info", str(path), "--json", *typed]) == 0
    expected = {"bands": 4, "height": 20, "width": 30, "dtype": "uint16", "pixel_size_um": 0.5}
    printed = json.loads(capsys.readouterr().out)
    assert printed.items() >= expected.items() and printed["wavelengths_nm"] == [500, 550, 600, 650]


def test_words_name_the_references_and_count_unusable_pixels(tmp_path, capsys):
    white = np.full((5, 1, 90), 300, "u2")
    white[2, 0, 7] = 0
    envi(tmp_path / "white", white)
    assert main(["info", str(envi(tmp_path / "a", noise()))]) == 0
    printed = capsys.readouterr().out
    assert "white.hdr as white" in printed and "70 pixels (1.11 %)" in printed


@pytest.mark.parametrize(
    ("options", "cause"),
    [([], "--axes YXC"), (["--axes", "CYX", "--glass", "1,2"], "four whole numbers")],
)
def test_a_refusal_is_short_and_names_the_option(tmp_path, capsys, options, cause):
    assert main(["info", str(npy(tmp_path / "a", noise())), *options]) == 2
    lines = capsys.readouterr().err
    assert cause in lines and lines.count("\n") <= 2
