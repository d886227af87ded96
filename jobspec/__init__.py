"""Users' text: job files, agent configs, templates and interpolation."""
