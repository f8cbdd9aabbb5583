"""The one error that users are meant to read."""


class InputError(ValueError):
    """A file, setting or request that cannot be used.

    The message is one or two plain lines that name the thing, the cause and, where there is one,
    the remedy. The panel and the command line show it as it is, without a traceback.
    """
