"""What `moorage doctor` checks."""
