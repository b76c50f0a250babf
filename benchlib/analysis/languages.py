"""The language benchmark's tables: an MCP arm beside the Explorer, by language and by question."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from benchlib.analysis import schema
from benchlib.analysis.comparison import changes
from benchlib.analysis.evidence import metric_columns
from benchlib.analysis.failures import ANALYSED_GRADES, failures_frame
from benchlib.analysis.grades import points
from benchlib.analysis.metrics import metric_named
from benchlib.analysis.results import Results
from benchlib.analysis.slots import SLOT, slots
from benchlib.study.errors import BenchlibError, suggest
from benchlib.study.languages import CONFIDENCE_WEIGHTS, Tally
from benchlib.study.records import TreeRecord
from benchlib.study.run import Run
from benchlib.study.schema import Study, Target

# Each tier's name and lowest score.
TIERS = {"A": ("Excellent", 0.67), "B": ("Good", 0.50), "C": ("Partial", 0.42), "D": ("Weak", 0.0)}
WINDOW_TOKEN_TARGET = 10_000

_EFFORT = ("tokens", "cost_usd", "duration_s", "calls", "window_tokens", "window_s", "window_calls")
_WORDS = {"error": "an error"}
_QUESTION = ["target", "question"]


def tier(score: float) -> str:
    """By the score as reports show it, to two places: 8/12 is A, and 5/12 is C."""
    return next(name for name, (_, lowest) in TIERS.items() if round(score, 2) >= lowest)


def explorer_arm(study: Study) -> str | None:
    """The arm that the others are compared with: one with no server if there is any, else the baseline."""
    plain = [name for name, arm in study.arms.items() if not arm.has_server]
    if plain:
        return study.baseline_arm if study.baseline_arm in plain else plain[0]
    return study.baseline_arm if len(study.arms) > 1 else None


def mcp_arms(study: Study) -> list[str]:
    return [name for name in study.arms if name != explorer_arm(study)]


def repository(target: Target) -> str:
    """`go-chi/chi` for a git URL, a package as it is written, and only the name of a local folder."""
    source = (target.source or "").rstrip("/")
    if source.startswith(("npm:", "pypi:")):
        return source
    if remote := re.fullmatch(r"(?:(?:https?|ssh|git)://[^/]+/|[\w.-]+@[\w.-]+:)(.+)", source):
        return remote[1].removesuffix(".git")
    return source.rpartition("/")[2]


class LanguageTables:
    """Columns that start with `mcp_` are the figures of `arm`, and `exp_` those of the Explorer.

    `languages` has a row for each language. `left_out` says why one is in no average and no tier.
    `questions` has a row for each question; its calls and tokens are null unless it had its own trial.
    Figures are means over the repeats, and are null when a part of them is not known.
    `added` names the columns that a notebook added to `trials`, which `languages` has for both arms too.
    """

    def __init__(self, results: Results, arm: str | None = None) -> None:
        if results.run is None or results.run.study.kind != "languages":
            raise BenchlibError(f"{results.path} is not a run of a language benchmark")
        self.results, self.run, self.study = results, results.run, results.run.study
        choices = mcp_arms(self.study)
        if arm is not None and arm not in choices:
            raise BenchlibError(f'"{arm}" is no MCP arm of this run; {suggest(arm, choices)}')
        self.mcp, self.explorer = arm or next(iter(choices), None), explorer_arm(self.study)
        self.arms = [name for name in (self.mcp, self.explorer) if name]
        self._task = pl.lit("all") if self.study.ask == "together" else pl.col("question")
        self.added = [name for name in metric_columns(results.trials.schema) if name not in schema.TRIALS]
        self._slots = slots(results)
        counted = results.trials.filter(pl.col("counted"), pl.col("arm").is_in(self.arms))
        self.grades = results.grades.join(counted, on="trial", how="semi")

        # What a notebook filtered out altogether is not listed as missing.
        gone = results.filtered_out.join(results.trials, on=["target", "task"], how="anti")
        asked = results.questions.with_columns(task=self._task).join(
            gone, on=["target", "task"], how="anti", maintain_order="left"
        )
        self.questions = asked.drop("task").join(self._applicable(), on=_QUESTION, maintain_order="left")
        gone_targets = set(gone["target"]) - set(results.trials["target"])
        self.languages = self._described().remove(pl.col("target").is_in(gone_targets))
        for prefix, name in (("mcp_", self.mcp), ("exp_", self.explorer)):
            by_question = self._by_question(name)
            self.questions = _beside(self.questions, by_question, _QUESTION, prefix)
            self.languages = _beside(self.languages, self._by_language(name, by_question), ["target"], prefix)
        rows = self.languages.to_dicts()
        left_out = [self._why_left_out(row) for row in rows]
        tiers = [
            None if reason or row["mcp_score"] is None else tier(row["mcp_score"])
            for row, reason in zip(rows, left_out, strict=True)
        ]
        self.languages = self.languages.with_columns(
            left_out=pl.Series(left_out, dtype=pl.String), tier=pl.Series(tiers, dtype=pl.String)
        )

    def language(self, target: str) -> dict[str, Any]:
        """One row of `languages`, whose `error` may also be why the repository could not be fetched."""
        if target not in self.study.targets:
            raise BenchlibError(f'the run has no language "{target}"; {suggest(target, self.study.targets)}')
        row = self.languages.filter(target=target).row(0, named=True)
        return row | {"error": row["error"] or _fetch_error(self.run, target)}

    @cached_property
    def below_pass(self) -> pl.DataFrame:
        """The MCP arm's FAIL and PARTIAL answers, with the columns of `results.failures`.

        It adds the language, the question, the answer's `points` and the Explorer's `exp_points`.
        """
        asked = self.questions.select(
            *_QUESTION, "kind", "text", "exp_points", task=pl.coalesce("tag", "text")
        )
        trials = self.results.trials.filter(pl.col("arm").eq_missing(self.mcp))
        return (
            failures_frame(self.run, trials, self.grades, ANALYSED_GRADES)
            .with_columns(points)
            .join(self.languages.select("target", "language", "left_out"), on="target", maintain_order="left")
            .join(asked, on=_QUESTION, maintain_order="left")
        )

    @property
    def failures(self) -> pl.DataFrame:
        """The FAIL rows of `below_pass`."""
        return self.below_pass.filter(grade="FAIL")

    def changes(self, metric: str, targets: list[str]) -> dict[str, Any] | None:
        """The MCP arm against the Explorer over `targets`: the overall row of `comparison.changes`."""
        trials = self.results.trials.filter(pl.col("target").is_in(targets), pl.col("arm").is_in(self.arms))
        study = self.study.model_copy(update={"baseline": self.explorer})
        if len(self.arms) < 2 or trials.is_empty():
            return None
        found = changes(replace(self.results, trials=trials), metric, study=study)
        return next(found.filter(pl.col("target").is_null()).iter_rows(named=True), None)

    def _described(self) -> pl.DataFrame:
        rows = [
            (name, target.language or name, target.group, repository(target))
            for name, target in self.study.targets.items()
        ]
        columns = dict.fromkeys(("target", "language", "group", "repository"), pl.String)
        indexes = self.results.indexes.filter(pl.col("arm").eq_missing(self.mcp)).drop("arm")
        return _beside(pl.DataFrame(rows, schema=columns, orient="row"), indexes, ["target"], "")

    def _applicable(self) -> pl.DataFrame:
        grades = self.results.grades.join(self.results.trials.select("trial", "target"), on="trial")
        views = grades.group_by(_QUESTION).agg(pl.col("applies").all())
        asked = self.results.questions.select(_QUESTION)
        return _beside(asked, views, _QUESTION, "").with_columns(pl.col("applies").fill_null(True))

    def _asked(self, arm: str | None) -> pl.DataFrame:
        """The arm's counted trials, once for each question, with the `first` attempt's id after a retry."""
        questions = self.results.questions.select(_QUESTION)
        firsts = self.results.trials.select(*SLOT, retry_of="attempt", first="trial")
        return (
            self._slots.filter(pl.col("counted"), pl.col("arm").eq_missing(arm))
            .join(firsts, on=[*SLOT, "retry_of"], how="left")
            .join(questions.with_columns(task=self._task), on=["target", "task"])
        )

    def _by_question(self, arm: str | None) -> pl.DataFrame:
        answer = ["trial", "question"]
        weight = pl.col("confidence").replace_strict(CONFIDENCE_WEIGHTS, default=0, return_dtype=pl.Float64)
        final = self.results.grades.filter("final").select(*answer, points, graded=True)
        first = final.rename({"trial": "first", "points": "first_points", "graded": "first_graded"})
        own_trial = self.study.ask == "separately"
        return (
            self._asked(arm)
            .join(final, on=answer, how="left")
            .join(first, on=["first", "question"], how="left")
            .join(self.results.answers.drop("text"), on=answer, how="left")
            .with_columns(
                pl.when(pl.col("first").is_null())
                .then(name)
                .otherwise(f"first_{name}")
                .alias(f"first_{name}")
                for name in ("points", "graded")
            )
            .group_by(_QUESTION)
            .agg(
                *_mean_points(),
                *_mean_points("first_"),
                weight.mean().alias("confidence_score"),
                *(pl.when(own_trial).then(_mean_of_all(name)).alias(name) for name in ("calls", "tokens")),
            )
        )

    def _by_language(self, arm: str | None, by_question: pl.DataFrame) -> pl.DataFrame:
        planned = self._slots.filter(pl.col("arm").eq_missing(arm))
        counted = pl.col("counted")
        is_retry = pl.col("retry_of").is_not_null()
        first_confidence = pl.when(is_retry).then("first_confidence_score").otherwise("confidence_score")
        # Over a language's questions, amounts add up, while shares and scores are averaged.
        averaged = [name for name in self.added if metric_named(name).is_fraction]
        summed = [name for name in (*_EFFORT, *self.added) if name not in averaged]
        tasks = planned.group_by("target", "task").agg(
            *(_mean_of_all(name, among=counted) for name in summed + averaged),
            pl.col("confidence_score").fill_null(0).filter(counted).mean(),
            first_confidence.fill_null(0).filter(counted).mean().alias("first_confidence_score"),
            failure=pl.when(~counted.any()).then(pl.col("status").fill_null("not run").last()),
        )
        totals = tasks.group_by("target").agg(
            *(pl.when(pl.col(name).is_not_null().all()).then(pl.col(name).sum()) for name in summed),
            *map(_mean_of_all, [*averaged, "confidence_score", "first_confidence_score"]),
            pl.col("failure").drop_nulls().min(),
        )
        applicable = _beside(self.questions.filter("applies").select(_QUESTION), by_question, _QUESTION, "")
        scores = applicable.group_by("target").agg(
            score=_mean_points()[0], first_score=_mean_points("first_")[0]
        )
        retried = planned.filter(counted, is_retry)
        tried = self.results.trials.filter(pl.col("arm").eq_missing(arm), is_retry)
        lost = tried.join(retried, on=SLOT, how="anti")
        return totals.join(scores, on="target", how="left").with_columns(
            retried=pl.col("target").is_in(retried["target"].to_list()),
            retry_lost=pl.col("target").is_in(lost["target"].to_list()),
            systemic_gap=pl.col("target").is_in(self._gaps(arm)),
        )

    def _gaps(self, arm: str | None) -> list[str]:
        """The languages whose answers were weak again after the retry."""
        tallies = (
            self._asked(arm)
            .drop_nulls("first")
            .join(self.results.answers, on=["trial", "question"], how="left")
            .group_by("target", "repeat")
            .agg(pl.len(), high=(pl.col("confidence") == "HIGH").sum(), zero=pl.col("zero_results").sum())
        )
        return [
            target
            for target, _, questions, high, zero in tallies.iter_rows()
            if Tally(questions, high=high, zero_results=zero).is_weak
        ]

    def _why_left_out(self, row: dict[str, Any]) -> str | None:
        if row["error"]:
            return "its index failed"
        if row["files"] is None and _fetch_error(self.run, row["target"]):
            return "its repository could not be fetched"
        if row["language_files"] == 0:
            return f"its repository has no {row['language']} files"
        failures = {"MCP": row["mcp_failure"], "Explorer": row["exp_failure"]}
        if set(failures.values()) <= {"not run", None} and row["mcp_tokens"] is row["exp_tokens"] is None:
            return "no agent ran"
        reasons = [
            f"the {side} arm's trial was {_WORDS.get(status, status)}"
            for side, status in failures.items()
            if status
        ]
        return "; ".join(reasons) or (None if len(self.arms) == 2 else "the study has one arm")


language_tables = LanguageTables


def _fetch_error(run: Run, target: str) -> str | None:
    tree = run.find(TreeRecord, target)
    return tree.error if tree else None


def _mean_of_all(name: str, among: pl.Expr | None = None) -> pl.Expr:
    """The mean, or null if any value is missing, since the mean of the rest would be misleading."""
    values = pl.col(name) if among is None else pl.col(name).filter(among)
    return pl.when(values.is_not_null().all()).then(values.mean()).alias(name)


def _mean_points(prefix: str = "") -> tuple[pl.Expr, pl.Expr]:
    """The mean `points`, null until every answer is `graded`. Unchecked answers are skipped."""
    graded = pl.col(f"{prefix}graded").fill_null(False).all()
    return pl.when(graded).then(pl.col(f"{prefix}points").mean()), graded


def _beside(left: pl.DataFrame, right: pl.DataFrame, keys: list[str], prefix: str) -> pl.DataFrame:
    renamed = right.select(*keys, pl.exclude(keys).name.prefix(prefix))
    return left.join(renamed, on=keys, how="left", maintain_order="left")
