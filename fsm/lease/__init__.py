"""The majority lease of fenced failover, as pure state machines. Nodes, servers and the explorer share them.

Every step returns a new state. Times are readings of the caller's own monotonic clock, and no party
compares one with another party's. Messages may be lost, late or repeated.

The caller's duties are three: store a `Seat` that has changed before sending anything that follows from it,
get a node's own vote before sending its request to others, and release a term only once its copy is dead.
"""
