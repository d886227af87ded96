"""Which release this is. `fsm.records.levels` says which formats it reads."""

VERSION = "0.2.0"
