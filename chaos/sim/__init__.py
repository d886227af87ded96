"""The deterministic simulator: the real agents on a virtual-time loop, with a simulated world."""
