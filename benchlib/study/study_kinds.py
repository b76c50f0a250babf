"""The kinds of study. Everything that differs between them is in this table."""

from dataclasses import dataclass
from typing import Literal

KindName = Literal["ab", "sessions", "languages", "probe", "retrieval", "searches"]


@dataclass(frozen=True)
class StudyKind:
    # The notebook of the main report.
    report: str
    # A notebook that plays all arms of a block. Without one, `run_arm` is executed for each arm.
    block_notebook: str | None = None
    # The template of an agent's prompt, unless the arm names another.
    prompt: str = "default"
    # How many agents work at once, unless the study sets `workers`.
    workers: int = 1
    # Workers fetch and index each target when they reach it, and one that fails does not stop the run.
    fetches_lazily: bool = False
    # Agents rate their confidence in each answer, and a trial with weak answers is tried once more.
    retries_weak_answers: bool = False
    # The published arms' scores. With them, `--server` runs only that server and is shown beside them.
    published: str | None = None


KINDS: dict[KindName, StudyKind] = {
    "ab": StudyKind("report_ab"),
    "sessions": StudyKind("report_sessions"),
    "probe": StudyKind("report_ranking"),
    "languages": StudyKind(
        "report_languages",
        block_notebook="run_language",
        prompt="language",
        workers=9,
        fetches_lazily=True,
        retries_weak_answers=True,
    ),
    "retrieval": StudyKind(
        "report_ranking",
        block_notebook="run_language",
        fetches_lazily=True,
        published="data/retrieval.parquet",
    ),
    "searches": StudyKind(
        "report_searches",
        block_notebook="run_language",
        fetches_lazily=True,
        published="data/searches.parquet",
    ),
}
