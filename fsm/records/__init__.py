"""The rows of the state machine. All are frozen: a row is replaced, never changed."""
