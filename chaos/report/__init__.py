"""report.html: one run as a timeline."""
