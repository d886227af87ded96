"""The `docker` driver. The engine starts a container; the supervisor signals, stops and fences it."""
