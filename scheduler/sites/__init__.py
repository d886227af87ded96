"""Per-site groups: each site is reconciled by itself, and one deployment takes a version through them all."""
