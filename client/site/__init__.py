"""What the nodes of one site do together, with or without servers."""
