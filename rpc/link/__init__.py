"""The links between agents: their frames and the sockets that carry them."""
