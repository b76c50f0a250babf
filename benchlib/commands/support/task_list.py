"""A dry run's list of the code changes that were proven, and of why the other candidates were dropped."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchlib.frames.numbers import plural, seconds
from benchlib.pages.aligned import aligned
from benchlib.running.plan import Plan
from benchlib.study.questions import CHANGES
from benchlib.study.schema import Target
from benchlib.study.sources import read_lock_file
from benchlib.system import cache
from benchlib.tasks.task_kind import kind_of
from benchlib.trees.pinned import Tree, fetch_tree


def proven_tasks(plan: Plan) -> Iterator[str]:
    """The proofs are cached, so the real run does not wait for them again."""
    study = plan.study
    locked = read_lock_file(Path(study.lock)) if study.lock else {}
    for name, target in study.targets.items():
        if target.questions != CHANGES:
            continue
        with cache.in_use(), plan.source.at("targets", name, "test"):
            drawn = kind_of(target).draw(target, study.seed, locked.get(name), partial(_fetch, target))
        dropped = drawn.dropped or {}
        candidates = plural(len(drawn.questions) + len(dropped), "candidate")
        yield f"\n{name}: {plural(len(drawn.questions), 'task')} proven, of {candidates}"
        rows = [
            (task.id, f"tests take {seconds(task.change.seconds)}", _subject(task.text))
            for task in drawn.questions
            if task.change
        ]
        yield from aligned(rows, texts=None)
        for reason in dict.fromkeys(dropped.values()):
            commits = ", ".join(each for each in dropped if dropped[each] == reason)
            yield f"  Dropped because {reason}: {commits}"


def _fetch(target: Target, commit: str | None) -> Tree:
    return fetch_tree(target.model_copy(update={"ref": commit}))


def _subject(text: str) -> str:
    return "".join(filter(str.isprintable, text.partition("\n")[0][:80]))
