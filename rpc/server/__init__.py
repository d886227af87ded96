"""A server: one replica, the door to it, and the duties of the leader."""
