"""Raft: pysyncobj, and the guards that make it safe. The only importer of that library."""
