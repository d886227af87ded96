"""Decisions about nodes: silence, leases, disconnect windows and drains."""
