"""The real machine beneath a node."""
