"""The fleet file, its revisions, profile layering and pauses."""
