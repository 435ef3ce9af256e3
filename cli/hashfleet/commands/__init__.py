"""The subcommands of `hashfleet`, one module each."""
