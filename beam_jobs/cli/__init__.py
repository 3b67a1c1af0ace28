"""The imageshards command: its flags, and all that it prints."""

from beam_jobs.cli.commands import main, run

__all__ = ["main", "run"]
