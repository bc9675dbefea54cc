"""The `runbrake` command. A subcommand's module is imported only when it runs."""
