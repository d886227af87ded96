"""What a node can refuse. Each message is ready to show."""


class NodeError(Exception):
    pass


class UnknownAllocError(NodeError):
    pass


class UnknownTaskError(NodeError):
    pass


class NotRunningError(NodeError):
    pass
