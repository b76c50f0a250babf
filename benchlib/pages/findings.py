"""What a comparison found, as a summary computed from the gate and the changes."""

import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from textwrap import shorten
from typing import Any

import polars as pl

from benchlib.frames import numbers
from benchlib.frames.results import Results
from benchlib.gating.causes import lost_files
from benchlib.gating.comparison import changes, metrics_to_compare
from benchlib.gating.deliveries import worst_losses
from benchlib.gating.evidence import Evidence
from benchlib.gating.held_back import held_back_gain
from benchlib.gating.verdict import Gate
from benchlib.pages.decision import Decision
from benchlib.pages.for_scale import bm25_sentences, look_summary
from benchlib.pages.labels import LABELS
from benchlib.pages.method import build_version
from benchlib.pages.privacy import unquotable, with_queries
from benchlib.pages.run_tables import attendance, gaps
from benchlib.pages.summary import Build, Heading, arm_titles, checks_list, listed, summary_of
from benchlib.pages.tables import table
from benchlib.pages.text import Rich, as_text, badge, callout, code, code_block, join, note, plain, say, stack
from benchlib.study.records import BuildRecord
from benchlib.study.run_folder import Run

_COSTS = ["cost_usd", "duration_s", "tokens"]
_UNGRADED = "The answers are not graded, so an arm that is cheaper or faster may also answer worse."
_KEPT = (
    "The baseline's times: its responses were kept from an earlier run, and a few were asked again and "
    "agreed. A build that looks slower is timed beside the baseline, as any is with `ab --fresh`."
)
_MAX_PATHS = 3
_QUESTIONS_SHOWN = 5
_QUESTION_CHARS = 80


def summarise(
    results: Results, gate: Gate | None, compared: pl.DataFrame | None = None, public: bool = False
) -> Rich:
    """The first screen of an A/B. `compared` comes from `changes`; by default, of the usual metrics."""
    evidence = Evidence(results)
    compared = changes(results, *metrics_to_compare(results)) if compared is None else compared
    pairs = {arm: evidence.baseline_of(arm) for arm in evidence.compared_arms}
    gains = {arm: gain for arm in pairs if (gain := held_back_gain(evidence, arm))}
    # Neither is a gain: errors, which are quick and short, and recall that rose only on the questions shown.
    refused = pl.col("arm").is_in(set(evidence.refused.values()))
    fitted = pl.col("arm").is_in([arm for arm, gain in gains.items() if gain.is_only_on_shown])
    is_false = (refused | (fitted & (pl.col("metric") == "recall"))) & (pl.col("finding") == "better")
    shown = compared.filter(~is_false.any().over("arm", "metric"))
    notes = [refusals(evidence.refused), *gaps(attendance(results, evidence.arms))]
    if filtered := results.filtered_out.height:
        total = filtered + results.trials.height
        notes.insert(0, plain(f"This notebook leaves out {filtered:,} of the {total:,} trials."))
    if results.run and results.run.study.only_questions:
        return look_summary(results, *filter(None, notes))
    notes += bm25_sentences(results)
    remarks = {
        # Where answers name lines, the questions that lost most say more than a list of files.
        Heading.CHANGED: [] if results.expected["line"].count() else _losses(results),
        Heading.HELD_BACK: [plain(gain.sentence) for gain in gains.values()],
        Heading.LOST_MOST: _lost_questions(results, unquotable(results, public)),
        Heading.NOT_MEASURED: [plain(sentence) for sentence in _unmeasured(evidence, compared)],
        Heading.NOTE: [sentence for sentence in notes if sentence],
    }
    builds = _builds(results.run)
    if evidence.replayed or len(pairs) != 1 or not pairs.keys() <= builds.keys():
        return summary_of(gate, shown, pairs, builds, remarks)
    [(arm, baseline)] = pairs.items()
    name, other = arm_titles(arm, baseline, builds)
    decision = Decision(evidence, arm, name, other if baseline in builds else "the agent alone")
    if gate and gate.bars and baseline in builds:
        # Between two servers, the study's own bars decide.
        rest = shown.filter(~pl.col("metric").is_in(list(decision.looks)))
        blocks = [summary_of(gate, rest, pairs, builds, remarks), decision.figures()]
    else:
        blocks = [_advice(decision, gate, remarks[Heading.NOTE], public)]
    return stack(*blocks, decision.extremes(public))


def _advice(decision: Decision, gate: Gate | None, notes: list[Rich], public: bool) -> Rich:
    advice, tone = decision.advice()
    if gate and tone == "good" and (doubt := next((bar for bar in gate.all if bar.verdict != "pass"), None)):
        advice = f'Hold off on {decision.name}: it shows a gain, but "{doubt.name}" did not pass.'
        tone = "unsure"
    caveats = gate.caveats if gate else []
    return callout(
        say("**{advice}**", advice=advice),
        decision.figures(),
        decision.next_step(public),
        plain(gate.reason) if gate and gate.bars else None,
        checks_list(gate, gate.all) if gate and gate.all else None,
        *(note("Note: {line}", line=line) for line in (*notes, *caveats)),
        tone=tone,
    )


def examples(gate: Gate | None) -> Rich:
    """For each failed check, a part of a response that shows the fault. It may quote source."""
    blocks = (
        stack(say("An example for **{name}**:", name=check.name), code_block(check.example))
        for check in (gate.failed_checks if gate else [])
        if check.example
    )
    return stack(*blocks)


def terminal_summary(results: Results, gate: Gate) -> str:
    decision, _, rest = as_text(stack(summarise(results, gate), examples(gate))).partition("\n")
    return f"{decision}\n\n{rest}".rstrip()


def refusals(refused: Mapping[str, str]) -> Rich | None:
    """A warning, from `Evidence.refused`, that a server answered with nothing but errors."""
    arms = [f"{numbers.plural(count, 'trial')} of {arm}" for arm, count in Counter(refused.values()).items()]
    template = "**The server answered every call with an error** in {arms}."
    return say(template, arms=join(arms, last=" and ")) if arms else None


def lost_files_table(results: Results, public: bool, most: int = 1000) -> Rich:
    """Each file that a baseline sends whole for a query, and another build clips or drops."""
    lost = lost_files(results).sort(~pl.col("is_answer"), maintain_order=True)
    rows = with_queries(results, lost.head(most), public).select(
        *("target", "task", "query", "path", "arm"),
        Now=pl.when(chars=0).then(pl.lit("dropped")).otherwise(pl.lit("clipped")),
        **{"Characters before": "baseline_chars", "After": "chars", "Holds the answer": "is_answer"},
    )
    formats: dict[str, Any] = {"query": code, "path": code, "Now": badge}
    rest = (
        note("The first {most:,} of {count:,}.", most=most, count=lost.height) if lost.height > most else None
    )
    return stack(table(rows, formats, LABELS, limit=20, hide_empty=True), rest)


def _builds(run: Run | None) -> dict[str, Build]:
    if run is None:
        return {}
    builds = {}
    for build in filter(None, (run.find(BuildRecord, arm) for arm in run.study.arms)):
        where = {"ref": f"at {run.study.arms[build.arm].ref}", "working tree": "from the working tree"}
        builds[build.arm] = Build(build.server, where.get(build.origin) or build_version(run, build) or "")
    return builds


def _unmeasured(evidence: Evidence, compared: pl.DataFrame) -> list[str]:
    counted = evidence.trials.filter("counted")
    if evidence.replayed:
        sentences = ["An agent's answers, tokens and cost: the queries were replayed, with no agent."]
        if not counted["answers_missed"].count() and not counted["recall"].count():
            sentences.append("Whether the right code was sent: no question names its `answer`.")
        if evidence.run and evidence.run.study.keep_baseline and counted["duration_s"].has_nulls():
            sentences.append(_KEPT)
        return sentences
    ungraded = counted.filter(pl.col("score").is_null(), pl.col("recall").is_null()).height
    if not ungraded or not compared["metric"].is_in(_COSTS).any():
        return []
    if ungraded < counted.height:
        return [f"Answer quality in {ungraded:,} of the {counted.height:,} trials, which have no score."]
    return [f"Answer quality. {_UNGRADED}" + (" `benchlib grade` grades them." if evidence.run else "")]


def _losses(results: Results) -> list[Rich]:
    """For each arm, a sentence on the files that its baseline sends whole and it does not."""
    sentences = []
    for (arm, baseline), files in lost_files(results).group_by("arm", "baseline", maintain_order=True):
        parts = []
        for verb, is_dropped in (("drops", True), ("clips", False)):
            its_files = files.filter((pl.col("chars") == 0) == is_dropped).sort(~pl.col("is_answer"))
            paths = its_files["path"].unique(maintain_order=True)
            rest = [f"{len(paths) - _MAX_PATHS:,} more"] if len(paths) > _MAX_PATHS else []
            named = join([*map(code, paths[:_MAX_PATHS]), *rest], last=" and ")
            parts += [join([verb, named], " ")] if len(paths) else []
        template = "Of the files that {baseline} sends whole for a query, {arm} {parts}."
        answers = files.filter("is_answer")["path"].unique(maintain_order=True).to_list()
        if answers:
            template += " An answer lies in {answers}."
        elif not files["is_answer"].has_nulls():
            template += " None of them holds that query's answer."
        verbs = join(parts, ", and ")
        sentences.append(say(template, baseline=baseline, arm=arm, parts=verbs, answers=listed(answers)))
    return sentences


def _lost_questions(results: Results, unquoted: set[str]) -> list[Rich]:
    """The questions that lost the most recall, each with its lost lines and a command that shows it."""
    folder = results.path.relative_to(Path.cwd()) if results.path.is_relative_to(Path.cwd()) else results.path
    texts = {
        (target, name): text for target, name, text in results.questions["target", "question", "text"].rows()
    }
    lines = []
    for target, task, _, trial, before, after, ranges in worst_losses(results, _QUESTIONS_SHOWN).iter_rows():
        text = None if target in unquoted else texts.get((target, task))
        lines.append(
            say(
                "{name}{text}: recall fell from {before} to {after}. Lost: {lines}. See it: {command}",
                name=f"{target}/{task}",
                text=f', "{shorten(text, _QUESTION_CHARS, placeholder="...")}"' if text else "",
                before=numbers.percent(before, 0),
                after=numbers.percent(after, 0),
                lines=join(map(code, ranges or [])),
                command=code(shlex.join(["benchlib", "replay", str(folder), trial])),
            )
        )
    return lines
