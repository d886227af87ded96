"""The server process and everything on a wire."""
