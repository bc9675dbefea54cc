"""The `runbrake` command.

`main` reads the command line, and calls `run(arguments)` in the module that is named after the subcommand. That module
is imported only then, so that a quick command does not wait for a server's imports.
"""
