"""The commands, and the wiring of an agent."""
