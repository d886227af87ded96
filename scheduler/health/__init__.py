"""How jobs, nodes and sites are doing, worked out once for the API, the CLI, the web UI and the metrics."""
