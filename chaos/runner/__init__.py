"""Carrying out a schedule, on a live cluster or a simulated one."""
