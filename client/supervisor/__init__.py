"""The supervisor: one process a node, apart from the agent, that runs tasks and enforces their leases."""
