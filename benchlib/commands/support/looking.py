"""A look: asking again only the questions that an earlier run's new build lost."""

from pathlib import Path
from typing import Any

from benchlib.frames.runs import load_run
from benchlib.gating.keyword_search import IS_LOST, beside_bm25
from benchlib.study.run_folder import Run
from benchlib.study.sources import LOCK_FILE
from benchlib.system.errors import BenchlibError


def only_lost(study: dict[str, Any], earlier: Path) -> dict[str, Any]:
    """The study, narrowed to the shown questions that the new build lost to the baseline or to BM25."""
    run = Run.open(earlier)
    if run.study.uses_model or run.study.ask == "together":
        raise BenchlibError(f"--lost: {earlier} is not a replay that asked one question at a time")
    lost = set(beside_bm25(load_run(run)).filter(IS_LOST).select("target", "task").rows())
    shown = {
        target: [q.id for q in run.questions(target) if (target, q.id) in lost and not q.is_held_back]
        for target in run.study.targets
    }
    only = {target: questions for target, questions in shown.items() if questions}
    if not only:
        raise BenchlibError(f"--lost: in {earlier}, the new build lost no question that may be shown")
    sources = {name: target["source"] for name, target in study["targets"].items()}
    if other := next((name for name in only if sources.get(name) != run.study.targets[name].source), None):
        raise BenchlibError(f"--lost: {earlier} is about {run.study.targets[other].source}; name that too")
    return study | {
        "name": f"{study['name']}-look",
        "targets": {name: run.study.targets[name].model_dump(exclude_defaults=True) for name in only},
        "seed": run.study.seed,
        "lock": str(run.folder / LOCK_FILE),
        "only_questions": only,
    }
