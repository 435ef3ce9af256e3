"""The stream to a coordinator."""
