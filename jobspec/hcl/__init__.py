"""The HCL language. It knows nothing of jobs."""
