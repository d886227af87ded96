"""The replicated state machine: records, commands, `apply`, the store and snapshots."""
