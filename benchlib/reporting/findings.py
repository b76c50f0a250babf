"""What a comparison found, in sentences and tables computed from the gate and the changes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from benchlib.analysis.causes import lost_files
from benchlib.analysis.gate import BarResult, Gate
from benchlib.analysis.metrics import format_of, metric_named
from benchlib.analysis.numbers import AS_MULTIPLE
from benchlib.analysis.replays import replayed_trials
from benchlib.analysis.results import Results
from benchlib.reporting import numbers
from benchlib.reporting.labels import change_shown_as, label
from benchlib.reporting.tables import table
from benchlib.reporting.text import (
    Rich,
    Tone,
    badge,
    bullets,
    callout,
    code,
    escape_html,
    escape_markdown,
    join,
    note,
    phrase,
    say,
    stack,
    trial_link,
    two_lines,
)

_TONES: dict[str, Tone] = {"pass": "good", "fail": "bad", "inconclusive": "unsure"}
_MAX_NAMED = 4


def headline(gate: Gate | None, changes: pl.DataFrame, baseline: str, *remarks: Rich | None) -> Rich:
    """The gate's verdict and the bar behind it, if there are bars; then what changed for each arm."""
    arms = changes.partition_by("arm", maintain_order=True)
    if len(arms) == 1:
        clauses = _clauses(changes)
        template = "Against {baseline}, **{arm}** is" + (":" if clauses[1:] else " {clause}.")
        opening = say(template, baseline=baseline, arm=changes["arm"][0], clause=clauses[0])
        found = stack(opening, bullets(clauses) if clauses[1:] else None)
    else:
        found = bullets(
            phrase("**{arm}** is {clauses}.", arm=arm["arm"][0], clauses=join(_clauses(arm), "; "))
            for arm in arms
        )
    if gate is None or not gate.bars:
        return callout(_without_bars(changes, baseline), found, *remarks)
    deciding = [bar for bar in gate.bars if bar.verdict == gate.verdict != "pass"]
    deciding.sort(key=lambda bar: not bar.hard)
    return callout(
        say("**{reason}**", reason=gate.reason),
        say("{reason}", reason=_reason(deciding[0])) if deciding else None,
        found,
        *remarks,
        tone=_TONES[gate.verdict],
    )


def losses(results: Results, baseline: str) -> Rich:
    """For the headline: the files that the baseline sends whole, and another build does not."""
    lost: dict[str, dict[str, dict[str, None]]] = {}
    for file in lost_files(replayed_trials(results), baseline):
        lost.setdefault(file.arm, {}).setdefault("clips" if file.after else "drops", {})[file.path] = None
    sentences = []
    for arm, by_verb in lost.items():
        parts = [join([verb, _named(list(map(code, paths)))], " ") for verb, paths in by_verb.items()]
        template = "Of the files that {baseline} sends whole for a query, {arm} {parts}."
        sentences.append(say(template, baseline=baseline, arm=arm, parts=join(parts, ", and ")))
    return stack(*sentences)


def refusals(refused: Mapping[str, str]) -> Rich | None:
    """For the headline, from `Evidence.refused`: an error is quick and short, and looks like a gain."""
    arms = [f"{numbers.plural(count, 'trial')} of {arm}" for arm, count in Counter(refused.values()).items()]
    template = "**The server answered every call with an error** in {arms}."
    return say(template, arms=join(arms, last=" and ")) if arms else None


def bars_table(gate: Gate) -> Rich:
    rows = [
        {
            "Verdict": badge(bar.verdict),
            "Bar": phrase("**{name}** (hard)" if bar.hard else "**{name}**", name=bar.name),
            "Why": _reason(bar),
        }
        for bar in gate.bars
    ]
    return stack(table(rows), *(note("{caveat}", caveat=caveat) for caveat in gate.caveats))


def changes_table(changes: pl.DataFrame, baseline: str, by: str) -> Rich:
    """Rows of `changes`, told apart by `metric` or by `target`, and by arm if there are several."""
    several_arms = changes["arm"].n_unique() > 1
    rows = []
    for row in changes.iter_rows(named=True):
        name = label(row["metric"]) if by == "metric" else row["target"] or phrase("**All targets**")
        rows.append(
            {
                by.title(): name,
                **({"Arm": row["arm"]} if several_arms else {}),
                "baseline": _median_and_range(row, "baseline_"),
                "arm": _median_and_range(row, ""),
                **_change_and_interval(row),
                **_p_values(row, changes),
                "Finding": two_lines(badge(row["finding"]), _to_decide(row)),
            }
        )
    arm = "This arm" if several_arms or changes.is_empty() else changes["arm"][0]
    return table(rows, headers={"baseline": baseline, "arm": arm}, limit=200)


def _without_bars(changes: pl.DataFrame, baseline: str) -> Rich:
    overall = changes.filter(pl.col("target").is_null())
    if overall.is_empty():
        return say(
            "**Nothing can be compared:** no other arm has a figure that {arm} has, on the same question.",
            arm=baseline,
        )
    differing = overall.filter(~pl.col("finding").is_in(["undecided", "same"]))["arm"].unique(
        maintain_order=True
    )
    if len(differing):
        verb = "differs" if len(differing) == 1 else "differ"
        return say(
            "**{arms} {verb} from {baseline}.**",
            arms=_named(differing.to_list()),
            verb=verb,
            baseline=baseline,
        )
    if (overall["finding"] == "same").all():
        return say("**Over all targets, no arm differs from {baseline}.**", baseline=baseline)
    return say(
        "**These runs do not decide whether any arm is better or worse than {baseline}.**", baseline=baseline
    )


def _clauses(changes: pl.DataFrame) -> list[Rich]:
    """One arm's findings, each to follow "is"."""
    overall = changes.filter(pl.col("target").is_null())
    clauses = []
    for finding in ("worse", "better", "higher", "lower"):
        if rows := overall.filter(pl.col("finding") == finding).to_dicts():
            clauses.append(
                phrase(
                    "{finding} on {metrics}", finding=finding, metrics=join(map(_sized, rows), last=" and ")
                )
            )
    # A target that is worse by itself must not hide in the average.
    not_worse = overall.filter(pl.col("finding") != "worse")["metric"].to_list()
    alone = changes.filter(pl.col("finding") == "worse", pl.col("metric").is_in(not_worse)).to_dicts()
    if alone:
        places = [phrase("{target} on {change}", change=_sized(row), target=row["target"]) for row in alone]
        clauses.append(phrase("worse for {places}", places=_named(places)))
    for finding, words in (
        ("same", "the same on"),
        ("undecided", "undecided overall on" if alone else "undecided on"),
    ):
        if metrics := overall.filter(pl.col("finding") == finding)["metric"].to_list():
            clauses.append(
                phrase(
                    "{words} {metrics}",
                    words=words,
                    metrics=_named([metric_named(m).in_sentence for m in metrics]),
                )
            )
    return clauses


def _sized(row: Mapping[str, Any]) -> str:
    name = metric_named(row["metric"]).in_sentence
    return f"{name} ({change_shown_as(row['metric'], row['scale'])(row['change'])})"


def _named(names: Sequence[object]) -> Rich:
    if len(names) > _MAX_NAMED + 1:
        names = [*names[:_MAX_NAMED], f"{len(names) - _MAX_NAMED:,} more"]
    return join(names, last=" and ")


def _reason(bar: BarResult) -> Rich:
    """The trials that it names open their timelines."""
    named = sorted((trial for trial in bar.trials if trial in bar.reason), key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, named))})", bar.reason) if named else [bar.reason]
    linked = "".join(trial_link(part, part).html if part in named else escape_html(part) for part in parts)
    return Rich(escape_markdown(bar.reason), linked)


def _median_and_range(row: Mapping[str, Any], prefix: str) -> Rich:
    shown, low, high = format_of(row["metric"]), row[f"{prefix}min"], row[f"{prefix}max"]
    return two_lines(shown(row[f"{prefix}median"]), numbers.span(low, high, shown) if low != high else None)


def _change_and_interval(row: Mapping[str, Any]) -> dict[str, object]:
    """Under a change that is a ratio, the ratio itself."""
    shown, low, high = change_shown_as(row["metric"], row["scale"]), row["low"], row["high"]
    is_ratio = row["scale"] == "ratio" and row["change"] < AS_MULTIPLE
    change = two_lines(shown(row["change"]), f"{numbers.number(row['change'])}×" if is_ratio else None)
    if row["method"] == "exact" or low is None:
        return {"Change": change, "Interval": "exact" if row["method"] == "exact" else "too few runs"}
    interval = two_lines(
        numbers.span(low, high, shown), numbers.span(low, high) if is_ratio and high < AS_MULTIPLE else None
    )
    return {"Change": change, "Interval": interval}


def _to_decide(row: Mapping[str, Any]) -> str | None:
    """A rough figure, so two digits."""
    if not row["more_runs"]:
        return None
    runs, cost = int(float(f"{row['more_runs']:.2g}")), float(f"{row['more_cost_usd'] or 0:.2g}")
    price = f", {numbers.dollars(cost).removesuffix('.00')}" if cost else ""
    return f"≈{numbers.plural(runs, 'more run')}{price}"


def _p_values(row: Mapping[str, Any], changes: pl.DataFrame) -> dict[str, str]:
    shown = {"p": numbers.p_value(row["p"])} if changes["p"].count() else {}
    if (changes["p"] != changes["p_holm"]).any():
        shown["Corrected p"] = numbers.p_value(row["p_holm"])
    return shown
