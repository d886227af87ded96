"""The servers' HTTP API."""
