"""Why a server could not do what it was asked. Each message is fit to show to a user."""


class UnavailableError(Exception):
    """There is no leader with a quorum. Nothing was written."""


class UncertainError(Exception):
    """The leader was lost with the write under way. It may or may not take effect."""


class NoPathError(Exception):
    """The node has no link to the servers."""
