"""Measure what a code-intelligence MCP server does for a coding agent.

The names in `__all__` are the public interface. Each is imported on first use.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "BenchlibError": "benchlib.system.errors",
    "Results": "benchlib.frames.results",
    "check_citations": "benchlib.grading.citations.check",
    "compare": "benchlib.gating.statistics",
    "gate": "benchlib.gating.verdict",
    "load": "benchlib.frames.load",
    "parse_envelope": "benchlib.frames.sections",
    "run": "benchlib.running.start",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'benchlib' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
