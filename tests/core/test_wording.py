from napari_mmlbp.core.wording import area_text, percent, share_text


def test_rounding_never_hides_a_small_share():
    texts = [share_text(share) for share in (0, 0.001, 0.5, 0.995, 0.999, 1)]
    assert texts == ["0 %", "<1 %", "50 %", ">99 %", ">99 %", "100 %"]


def test_a_model_is_never_shown_as_certain():
    assert [percent(each) for each in (0.87, 0.999, 1.0)] == ["87 %", ">99 %", ">99 %"]


def test_areas_have_no_exponent():
    texts = [area_text(pixels, 1) for pixels in (50, 123_456, 99_960_000, 1_234_000_000)]
    assert texts == ["0.00005 mm²", "0.123 mm²", "100 mm²", "1234 mm²"]
    assert area_text(1200, None) == "1,200 pixels"
