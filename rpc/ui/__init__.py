"""The web UI: static files that every agent serves."""
