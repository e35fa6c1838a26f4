"""The command line. Each command imports the library only when it runs, so that `--help` is quick."""

from retailkit.cli.app import main

__all__ = ["main"]
