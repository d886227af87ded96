"""The built-in scenarios, as files of the kind that users write."""
