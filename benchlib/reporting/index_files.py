"""A language's index as seven small files, for shell scripts. A figure that is not known has no file."""

import json
from typing import Any

from benchlib.study.records import IndexRecord
from benchlib.study.run import Run
from benchlib.study.source_counts import source_counts


def index_files(run: Run, target: str, arm: str, public: bool) -> dict[str, str]:
    index = run.find(IndexRecord, target, arm)
    if index is None:
        return {}
    counts = source_counts(run, target)
    report: dict[str, Any] = {
        "project": target,
        "server": run.manifest.presets[arm].name,
        "status": "failed" if index.error else "indexed",
        **index.model_dump(include={"index_ms", "nodes", "edges"}),
        **counts.model_dump(exclude={"target"}),
    }
    if not public:
        report |= {"error": index.error, "response": _as_json(index.output)}
    figures = {
        "loc": counts.loc,
        "file-count": counts.files,
        "index-time": None if index.index_ms is None else round(index.index_ms),
        "project": target,
        "nodes": index.nodes,
        "edges": index.edges,
    }
    return {
        "00-index.json": json.dumps(report, indent=1) + "\n",
        **{f"{name}.txt": f"{value}\n" for name, value in figures.items() if value is not None},
    }


def _as_json(output: str) -> Any:
    try:
        return json.loads(output)
    except (ValueError, RecursionError):
        return output
