"""A live run on a real Nomad binary, for comparison."""
