"""Judges of a history. They know nothing of how moorage decides, and import none of it."""
