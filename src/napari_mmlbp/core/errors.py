"""The one error that users are meant to read, and a check of settings that raises it."""


class InputError(ValueError):
    """A file, setting or request that cannot be used.

    The message is one or two plain lines that name the thing, the cause and, where there is one,
    the remedy. The panel and the command line show it as it is, without a traceback.
    """


def whole_number(name: str, value: float, least: int, most: int | None = None) -> int:
    """`value` as an int. Raises `InputError` unless it is whole and within the limits."""
    if not (least <= value <= (2**31 if most is None else most) and value == int(value)):
        limits = f"of {least} or more" if most is None else f"from {least} to {most}"
        raise InputError(f"The {name} must be a whole number {limits}, not {value}.")
    return int(value)
