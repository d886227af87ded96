"""The `exec` driver, and `java` on top of it: a process in a private root, made by bubblewrap."""
