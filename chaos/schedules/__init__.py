"""What a run will do: its jobs, operations and faults, written or generated."""
