"""What the agent needs of a machine and a supervisor. The simulator implements these too."""
