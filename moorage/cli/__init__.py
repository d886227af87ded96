"""What the commands share: flags, the connection, look-ups and output."""
