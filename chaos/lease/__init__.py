"""An exhaustive explorer for the majority lease of `fsm.lease`."""
