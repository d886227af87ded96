"""The steps of `jobspec.admit`: read, complete, check."""
