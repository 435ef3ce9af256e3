"""Stubs generated from the .proto files beside them by scripts/generate-stubs."""
