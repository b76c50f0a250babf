"""Sparing the interpreter work that benchlib has no use for."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 50_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes very many objects and no cycles, which the collector would search in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
                # This makes them all old. As young objects, they would be searched at once after all.
                gc.freeze()
                gc.unfreeze()
            gc.enable()


def skip_slow_imports() -> None:
    """Disables slow optional imports. Call it in benchlib's own processes, never in a user's.

    jsonschema imports this optional checker of IRIs wherever JupyterLab is installed. It builds its grammars
    at once, which takes two seconds in every command and kernel.
    """
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    # Importing makes many lasting objects, which the collector would search again and again.
    gc.set_threshold(_MANY_OBJECTS)
    atexit.register(gc.freeze)


def run_kernel() -> None:
    """A Jupyter kernel that nobody types in, so it needs no completer or debugger."""
    skip_slow_imports()
    sys.modules.update(dict.fromkeys(("jedi", "debugpy")))  # type: ignore[arg-type]
    from ipykernel.kernelapp import IPKernelApp

    IPKernelApp.launch_instance(sys.argv[2:])
