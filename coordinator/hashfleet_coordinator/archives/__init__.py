"""The archives that rigs install: keeping them, inviting new rigs, and upgrading old ones."""
