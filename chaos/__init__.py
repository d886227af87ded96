"""The chaos harness: workloads, faults, histories, checkers and reports."""
