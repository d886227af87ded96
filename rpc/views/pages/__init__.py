"""What each page of the web UI shows, and no more. These views change with the UI."""
