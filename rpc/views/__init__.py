"""Records in the shapes of Nomad's HTTP API. Servers and nodes both answer through these."""
