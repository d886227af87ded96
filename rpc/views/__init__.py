"""Records in Nomad's JSON shapes. Pure functions, shared by servers, cut-off nodes and the simulator."""
