"""Mining alone: the plans that rigs keep, the standby that runs one, and the history that comes back."""
