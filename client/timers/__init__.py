"""Offline timers: the node launches each period of a periodic job itself, with or without servers."""
