"""The errors that the command line prints as a message, without a traceback."""


class RaysweepError(Exception):
    """An error whose message names its cause and how to correct it."""


class InputError(RaysweepError, ValueError):
    """An invalid key, value, file or plug-in, or an input that exceeds a stated limit."""


class StoreError(RaysweepError, OSError):
    """Results could not be read or written."""


class ClusterError(RaysweepError):
    """Ray could not be started, joined or used."""
