"""A node's HTTP API: its own allocations always, and the rest through the servers."""
