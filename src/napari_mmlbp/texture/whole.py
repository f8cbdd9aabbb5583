"""Checking whole-number settings. It needs no NumPy, so that `mmlbp --help` stays quick."""

from napari_mmlbp.errors import InputError


def whole_number(name: str, value: float, least: int, most: int | None = None) -> int:
    """`value` as an int, refused unless it is whole and within the limits."""
    if not (least <= value <= (2**31 if most is None else most) and value == int(value)):
        limits = f"of {least} or more" if most is None else f"from {least} to {most}"
        raise InputError(f"The {name} must be a whole number {limits}, not {value}.")
    return int(value)
