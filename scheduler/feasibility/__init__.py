"""Whether a group may run on a node."""
