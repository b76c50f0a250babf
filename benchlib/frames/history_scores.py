"""Questions from history, or a model's searches, as one frame, from which the pages on recall are made."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import polars as pl

from benchlib.frames.lines import line_ranges
from benchlib.frames.results import Results
from benchlib.study.answer_keys import HISTORY, HISTORY_BUDGET, answer_lines
from benchlib.study.languages import with_ending
from benchlib.study.probe_rules import NOT_OFFERED
from benchlib.study.questions import ALL_QUESTIONS, holds_back
from benchlib.study.records import BuildRecord, TreeRecord
from benchlib.study.run_folder import Run
from benchlib.study.sources import parse_source
from benchlib.system import resources
from benchlib.system.errors import BenchlibError

BUDGETS = tuple(range(1000, HISTORY_BUDGET + 1, 1000))

_QUESTIONS = {
    **dict.fromkeys(
        ("target", "language", "repository", "pin", "question", "task", "file", "tree_error"), pl.String
    ),
    "named": pl.Boolean,
    "kind": pl.String,
    "budget_chars": pl.Int64,
}
_ARMS = dict.fromkeys(("arm", "server", "version", "build", "setup"), pl.String)
# A name in JSON, as in `"file": "a.m", "language": "objc"`, or after a code fence under a file's name.
_LABEL = r'(?:[^{}]{0,200}?"language":\s*"|[^\n]*\n+```)([\w+#-]+)'


def history_scores(results: Results, targets: Sequence[str] = ()) -> pl.DataFrame:
    """A row for each question from history, arm and repeat. It holds no source and no commit message.

    In a study of the kind `searches`, every question has its rows.
    docs/reference/formats.md lists the columns. With no `recall`, `error` says why. A target that
    could not be fetched has one such row for each arm, with no `question`. A study with `beside_published`
    also gets the published arms' rows for the same questions. A loaded `questions.parquet` gives its rows.
    """
    run = results.run
    if is_stored_scores(results.path):
        return _stored(results.path)
    if run is None:
        raise BenchlibError(f"{results.path} is not a run, so it has no questions from history")
    asked = [row for name in targets or run.study.targets for row in _questions(run, name)]
    questions = pl.DataFrame(asked, schema=_QUESTIONS)
    trials = results.trials.sort("counted", "attempt").unique(
        ["target", "task", "arm", "repeat"], keep="last"
    )
    arms = pl.DataFrame([_arm(run, name) for name in run.study.arms], schema=_ARMS)
    indexes = results.indexes.select("target", "arm", "index_ms", "peak_memory_bytes", index_error="error")
    scores = (
        questions.join(arms, how="cross")
        .join(
            trials.select(
                "target", "task", "arm", "trial", "reason", "response_chars", "failed_calls", "duration_s"
            ),
            on=["target", "task", "arm"],
            how="left",
            maintain_order="left",
        )
        .filter(pl.col("reason").ne_missing(NOT_OFFERED))
        .join(_marks(results, questions), on=["trial", "question"], how="left", maintain_order="left")
        .join(indexes, on=["target", "arm"], how="left", maintain_order="left")
        .with_columns(
            in_language=pl.col("trial").is_in(_trials_in_language(results, run)),
            error=pl.when(pl.col("recall").is_null()).then(
                _in_short(pl.coalesce("tree_error", "index_error", "reason", pl.lit("it was not run")))
            ),
            published=False,
            no_source=pl.col("tree_error").is_not_null(),
        )
        .drop("task", "reason", "tree_error", "index_error")
    )
    scores = _with_held_back(scores, is_replay=not run.study.uses_model)
    published = run.study.beside_published and run.study.traits.published
    return _beside_published(scores, resources.find(published)) if published else scores


def is_stored_scores(path: Path) -> bool:
    """Whether a file holds a frame of `history_scores`, from which the ranking can be exported again."""
    try:
        return path.suffix == ".parquet" and {"curve", "in_language"} <= set(pl.read_parquet_schema(path))
    except (OSError, pl.exceptions.PolarsError):
        return False


def language_labels(results: Results, trial: str) -> Counter[tuple[str, str]]:
    """How often a trial's responses call files of each ending by each language's name."""
    text = "\n".join(call.result or "" for call in results.timeline(trial).calls if call.server)
    return Counter(
        (PurePosixPath(path).suffix.lower(), label.lower())
        for path in set(results.spans.filter(trial=trial)["path"])
        for label in re.findall(re.escape(path) + r'[`"]' + _LABEL, text)
    )


def _stored(path: Path) -> pl.DataFrame:
    """Columns that the file lacks are null, and a language with no name goes by its target's."""
    added = {"uncut_recall": pl.Float64, "kind": pl.String, "no_source": pl.Boolean}
    columns = pl.DataFrame(schema={"language": pl.String, **_ARMS, **added})
    scores = pl.concat([pl.read_parquet(path), columns], how="diagonal")
    return _with_held_back(scores.with_columns(pl.col("language").fill_null(pl.col("target"))))


def _with_held_back(scores: pl.DataFrame, is_replay: bool = True) -> pl.DataFrame:
    hidden = [
        commit for commit in scores["question"].drop_nulls().unique() if is_replay and holds_back(commit)
    ]
    is_hidden = pl.col("question").is_in(hidden).fill_null(False)
    return scores.with_columns(held_back=is_hidden, missed=pl.when(~is_hidden).then("missed"))


def _arm(run: Run, name: str) -> dict[str, str | None]:
    preset, build = run.manifest.presets.get(name), run.find(BuildRecord, name)
    server = {"server": preset.name, "setup": preset.description or None} if preset else {}
    built = {"version": build.version, "build": build.hash[:12]} if build else {}
    return {"arm": name, **server, **built}


def _questions(run: Run, target: str) -> Iterator[dict[str, object]]:
    tree = run.find(TreeRecord, target)
    source = run.study.targets[target].source or ""
    # A local folder's path would not be fit to publish.
    repository = source if re.match(r"https?://[^@]*$", source) else parse_source(source).name
    language = run.study.targets[target].language or target
    pin = (tree and tree.commit) or run.study.targets[target].pin or run.study.targets[target].ref
    about: dict[str, object] = {"target": target, "language": language, "repository": repository, "pin": pin}
    about["tree_error"] = tree.error if tree else None
    if run.study.targets[target].questions == HISTORY and (tree is None or tree.error):
        yield about
    for question in run.questions(target):
        if question.kind == HISTORY or run.study.kind == "searches":
            task = ALL_QUESTIONS if run.study.ask == "together" else question.id
            file = next(iter(answer_lines(question.answer)), None)
            asked = {"question": question.id, "kind": question.kind, "budget_chars": question.budget}
            yield {**about, **asked, "task": task, "file": file, "named": question.named}


def _marks(results: Results, questions: pl.DataFrame) -> pl.DataFrame:
    lines = results.expected.join(questions, on="question", how="semi")
    lines = lines.sort("path", "line", maintain_order=True)
    arrived = pl.col("arrived_chars").fill_null(HISTORY_BUDGET + 1)
    keys = ["trial", "question"]
    missed = line_ranges(lines.filter(~pl.col("found")), *keys).rename({"ranges": "missed"})
    marks = lines.group_by(keys).agg(
        *((arrived <= budget).mean().alias(f"within_{budget}") for budget in BUDGETS),
        recall=pl.col("found").mean(),
        uncut_recall=pl.col("arrived_chars").is_not_null().mean(),
        lines=pl.len(),
    )
    curve = pl.concat_list(f"within_{budget}" for budget in BUDGETS)
    # Only a final answer has an F1. Its lines are named, and do not arrive.
    were_sent = pl.when(~pl.col("trial").is_in(set(results.trials.drop_nulls("f1")["trial"])))
    marks = marks.select(
        *keys, "recall", were_sent.then("uncut_recall"), "lines", curve=were_sent.then(curve)
    )
    return marks.join(missed, on=keys, how="left")


def _trials_in_language(results: Results, run: Run) -> list[str]:
    """The trials that delivered a line of any file with one of their target's endings."""
    delivered = results.spans.join(results.trials.select("trial", "target"), on="trial")
    trials: list[str] = []
    for (name,), spans in delivered.group_by("target"):
        target, paths = run.study.targets[name], set(spans["path"])
        if endings := [*target.extensions, *target.by_content]:
            paths = with_ending(paths, endings)
        trials += spans.filter(pl.col("path").is_in(paths))["trial"].unique().to_list()
    return trials


def _in_short(error: pl.Expr) -> pl.Expr:
    """An error's first and last lines, without local folders."""
    without_folders = error.str.replace_all(r"(^|[\s`'\"(=]|file://)/[^\s`'\"]*/", "${1}…/")
    return without_folders.str.replace(r"(?s)\n(.*\n)?\W*", ": ").str.strip_suffix(": ")


def _beside_published(scores: pl.DataFrame, published: Path) -> pl.DataFrame:
    same_questions = _stored(published).join(
        scores, on=["target", "pin", "question"], how="semi", maintain_order="left"
    )
    arm = pl.col("arm")
    renamed = pl.when(arm.is_in(set(scores["arm"]))).then(arm + " (published)").otherwise(arm)
    return pl.concat(
        [scores, same_questions.with_columns(arm=renamed, published=True)], how="diagonal_relaxed"
    )
