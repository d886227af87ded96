"""Fuzzing the parsers that the project wrote. See docs/chaos.md."""
