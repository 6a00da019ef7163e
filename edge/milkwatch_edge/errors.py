"""The one kind of failure that is the user's to mend."""


class InputError(ValueError):
    """A mistake in what the user gave. The message names the file, the place and the remedy.

    Both commands print it without a traceback and exit 2.
    """
