"""`python -m dmpcs`."""

from dmpcs.cli import run

run()
