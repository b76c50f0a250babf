"""The `benchlib` command. Its modules import the library inside their functions, so that help is instant."""

from benchlib.commands.app import main

__all__ = ["main"]
