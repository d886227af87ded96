"""Running allocations: their tasks, health, services and collection."""
