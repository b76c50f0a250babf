"""Sparing the interpreter work that benchlib has no use for."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes very many objects and no cycles, which the collector would search in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def skip_slow_imports() -> None:
    """For benchlib's own processes only, never a user's.

    jsonschema imports this optional checker of IRIs wherever JupyterLab is installed. It builds its grammars
    at once, which takes two seconds in every command and kernel.
    """
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
