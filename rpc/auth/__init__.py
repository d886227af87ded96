"""Who is asking, what they may do, and how much of an agent they may use."""
