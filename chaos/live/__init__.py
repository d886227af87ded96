"""The live runner: real agent processes, with every link through Toxiproxy."""
