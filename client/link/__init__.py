"""The node's link to the servers: dialling, the session, syncing and leases."""
