"""The HTTP machinery that the servers' API and the nodes' API share."""
