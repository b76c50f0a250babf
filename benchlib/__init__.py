"""Measure what a code-intelligence MCP server does for a coding agent.

The names in `__all__` are the public interface. Each is imported on first use.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "BenchlibError": "benchlib.study.errors",
    "Results": "benchlib.analysis.results",
    "check_citations": "benchlib.grading.citations.check",
    "compare": "benchlib.analysis.statistics",
    "gate": "benchlib.analysis.gate",
    "load": "benchlib.analysis.loading.load",
    "parse_envelope": "benchlib.analysis.sections",
    "run": "benchlib.execution.start",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'benchlib' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
