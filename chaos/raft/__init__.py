"""Faults against the Raft layer alone: in simulation, and on real server processes."""
