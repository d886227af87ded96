"""What a node can refuse, or fail at. Each message is ready to show."""


class NodeError(Exception):
    pass


class UnknownAllocError(NodeError):
    pass


class UnknownTaskError(NodeError):
    pass


class NotRunningError(NodeError):
    pass


class UnsavedError(NodeError):
    """No refusal: the change has taken effect, but would not survive a restart."""
