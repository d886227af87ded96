"""Deciding what should start, stop or wait in one job."""
