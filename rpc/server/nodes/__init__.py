"""The leader's end of the node link."""
