"""What a node keeps on disk, so that it survives a restart with no server in reach."""
