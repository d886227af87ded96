"""Failover inside a site: which of a slot's allocations runs, decided among siblings with no server."""
