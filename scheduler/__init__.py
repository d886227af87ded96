"""Decisions. Everything here is synchronous, does no I/O and takes the time as an argument."""
