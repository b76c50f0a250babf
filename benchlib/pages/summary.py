"""The first screen of an A/B, which the terminal, the report and a pull request all show."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import polars as pl

from benchlib.frames import numbers
from benchlib.frames.metrics import metric_named
from benchlib.gating.verdict import BUILT_IN, BarResult, Gate, GateVerdict, verdict_of
from benchlib.pages.text import (
    Rich,
    Tone,
    badge,
    bullets,
    callout,
    details,
    note,
    plain,
    say,
    stack,
    trial_link,
    two_lines,
)

Row = Mapping[str, Any]


class Heading(StrEnum):
    """In the order in which they are shown."""

    WORSE = "Worse"
    BETTER = "Better"
    HELD_BACK = "Held back"
    UNCHECKED = "Worse, and not checked"
    ALLOWED = "Worse, but within its bar"
    CHANGED = "Also changed"
    SAME = "The same"
    UNDECIDED = "No clear change"
    NOT_MEASURED = "Not measured"
    LOST_MOST = "The questions that lost most"
    NOTE = "Note"


_TONES: dict[str, Tone] = {"pass": "good", "fail": "bad", "inconclusive": "unsure"}
_MAX_NAMED = 4
_MAX_LINES = 6
# A ratio that is neither good nor bad is worth a line only from this size on.
_NOTABLE = 0.1


class Build(NamedTuple):
    server: str
    # Such as "1.6.1" or "at main"; empty if unknown.
    version: str


def summary_of(
    gate: Gate | None,
    changes: pl.DataFrame,
    pairs: Mapping[str, str],
    builds: Mapping[str, Build],
    remarks: Mapping[Heading, Sequence[Rich]] | None = None,
) -> Rich:
    """`pairs` gives each compared arm's baseline, and `builds` what is known of each arm's server.

    `remarks` are further sentences, by their heading.
    """
    checked = sorted(gate.all if gate else [], key=lambda bar: (bar.verdict == "pass", bar.verdict != "fail"))
    sections: dict[Heading, list[Rich]] = defaultdict(list)
    decisions, undecided = [], []
    for arm, baseline in pairs.items():
        its_bars = [bar for bar in checked if bar.arm in (arm, "")]
        found = _sorted_changes(changes.filter(arm=arm), its_bars, bool(checked))
        for heading, rows in found.items():
            is_list = heading in (Heading.SAME, Heading.UNDECIDED)
            lines = [f"{_labels(rows)}."] if is_list else [_sentence(row) for row in rows]
            if lines[_MAX_LINES:]:
                lines[_MAX_LINES:] = [f"And {len(lines) - _MAX_LINES:,} more."]
            template = "{line}" if len(pairs) == 1 else "**{arm}**: {line}"
            sections[heading] += [say(template, arm=arm, line=line) for line in lines]
        if gate and checked:
            verdict = gate.verdict if len(pairs) == 1 else verdict_of([(b.verdict, b.hard) for b in its_bars])
            # Only a gain on something that the study judges makes an arm better.
            gains = [
                row for row in found.get(Heading.BETTER, []) if row["metric"] in {b.metric for b in its_bars}
            ]
            decisions += [_ruling(verdict, arm, baseline, builds)] if its_bars else []
            decisions += [f"It is better on {_labels(gains)}."] if gains and verdict == "pass" else []
        elif arm not in changes["arm"]:
            decisions.append(f"{arm} cannot be compared with {baseline}: no question has a figure from both.")
        elif trend := _trend(found, *arm_titles(arm, baseline, builds)):
            decisions.append(trend)
        else:
            undecided.append(arm_titles(arm, baseline, builds))
    if undecided:
        arms, baselines = (listed(list(dict.fromkeys(names)), "or") for names in zip(*undecided, strict=True))
        decisions.append(f"These runs do not decide whether {arms} is better or worse than {baselines}.")
    for heading, sentences in (remarks or {}).items():
        sections[heading] += sentences
    sections[Heading.NOTE] += map(plain, gate.caveats if gate else [])
    if gate and checked:
        template = "**{decision}** {reason}" if decisions else "**{reason}**"
        opening = [
            say(template, decision=" ".join(decisions), reason=gate.reason),
            checks_list(gate, checked),
        ]
        return callout(*opening, *_blocks(sections, gate.verdict == "fail"), tone=_TONES[gate.verdict])
    sections[Heading.NOTE] += [plain(gate.reason)] if gate else []
    decision = say("**{text}**", text=" ".join(decisions) or "There is only one arm, so nothing is compared.")
    return callout(decision, *_blocks(sections, has_failed=False))


def checks_list(gate: Gate, bars: Sequence[BarResult]) -> Rich:
    lines = [two_lines(_verdict(bar.verdict, bar.title), _reason(bar)) for bar in bars]
    if passed := sum(check.verdict == "pass" for check in gate.checks):
        checks = numbers.plural(passed, "built-in check")
        lines.append(_verdict("pass", f"{checks} for a broken build or measurement"))
    return stack(say("**Checked:**"), bullets(lines))


def _verdict(word: str, title: str) -> Rich:
    return say("{verdict}: {title}", verdict=badge(word.upper()), title=title)


def _reason(bar: BarResult) -> Rich:
    """A bar's reason, in which the name of a trial opens its timeline."""
    reason = plain(bar.reason).source
    links = {
        plain(trial).source: trial_link(trial, trial).source for trial in bar.trials if trial in bar.reason
    }
    names = "|".join(map(re.escape, sorted(links, key=len, reverse=True)))
    return Rich(re.sub(names, lambda found: links[found[0]], reason) if links else reason)


def _blocks(sections: Mapping[Heading, Sequence[Rich]], has_failed: bool) -> Iterator[Rich]:
    for heading in filter(sections.get, Heading):
        lines = sections[heading]
        if heading == Heading.NOTE:
            yield from (note("Note: {line}", line=line) for line in lines)
        elif heading == Heading.LOST_MOST and not has_failed:
            yield details(f"{heading}:", bullets(lines))
        elif lines[1:]:
            yield stack(say("**{heading}:**", heading=heading), bullets(lines))
        else:
            yield say("**{heading}:** {line}", heading=heading, line=lines[0])


def listed(names: Sequence[str], last: str = "and") -> str:
    """a, b and c; or the first few and how many more."""
    if len(names) > _MAX_NAMED + 1:
        names = [*names[:_MAX_NAMED], f"{len(names) - _MAX_NAMED:,} more"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if names[1:] else "".join(names)


def _sorted_changes(
    changes: pl.DataFrame, bars: Sequence[BarResult], is_gated: bool
) -> dict[Heading, list[Row]]:
    """One arm's changes by heading. A metric goes under one heading, so that no line contradicts another."""
    found: dict[Heading, list[Row]] = defaultdict(list)
    # A broken build answers quickly and sends little, which must not read as a gain.
    is_broken = any(
        (bar.rule == BUILT_IN and bar.arm) or (bar.metric == "recall" and bar.verdict == "fail")
        for bar in bars
    )
    for (metric,), rows in changes.group_by("metric", maintain_order=True):
        verdicts = {bar.verdict for bar in bars if bar.metric == metric}
        if verdicts - {"pass"}:
            # The bar's reason has the figures.
            continue
        worse = Heading.ALLOWED if verdicts else Heading.UNCHECKED if is_gated else Heading.WORSE
        overall = rows.filter(pl.col("target").is_null()).row(0, named=True)
        targets, finding = rows.drop_nulls("target"), overall["finding"]
        if finding == "undecided" and targets.height > 1 and targets["finding"].n_unique() == 1:
            # Two or three targets say little about other repositories, even if each of them is decided.
            finding = targets["finding"][0]
            overall["where"] = f" on each of the {targets.height} targets (undecided beyond them)"
        if finding != "worse":
            # A loss on one target must not hide in the average.
            losses = targets.filter(finding="worse").to_dicts()
            found[worse] += [row | {"where": f" on {row['target']}"} for row in losses]
            if losses and finding == "undecided":
                continue
        if finding == "worse":
            found[worse].append(overall)
        elif finding == "better" and not is_broken:
            found[Heading.BETTER].append(overall)
        elif finding in ("higher", "lower") and _is_notable(overall):
            found[Heading.CHANGED].append(overall)
        elif finding in ("same", "undecided") and not verdicts:
            found[Heading.SAME if finding == "same" else Heading.UNDECIDED].append(overall)
    return {heading: rows for heading, rows in found.items() if rows}


def _is_notable(row: Row) -> bool:
    """Not if the medians point the other way, as they can when the change is small."""
    medians_agree = (row["median"] - row["baseline_median"]) * (row["average"] - row["baseline_average"]) >= 0
    return bool(medians_agree and (row["scale"] == "difference" or abs(row["change"] - 1) >= _NOTABLE))


def _sentence(row: Row) -> str:
    """Time: 3.3 times as long (typically 215 ms against 65 ms)."""
    metric = metric_named(row["metric"])
    name = f"{metric.label} ({metric.gloss})" if metric.gloss else metric.label
    return f"{name}{row.get('where', '')}: {_figures(row)}."


def _figures(row: Row) -> str:
    metric = metric_named(row["metric"])
    is_duration = metric.unit.format in (numbers.seconds, numbers.milliseconds)
    shown = metric.unit.format if is_duration else metric.show
    both = f"{shown(row['average'])} against {shown(row['baseline_average'])}"
    if row["scale"] == "difference":
        return both if metric.is_fraction or row["runs"] == 1 else f"{both} on average"
    less, more, much = ("shorter", "longer", "long") if is_duration else ("lower", "higher", "high")
    size = f"{numbers.change(row['change']).lstrip('+−')} {more if row['change'] > 1 else less}"
    if row["change"] >= 2:
        size = f"{numbers.number(row['change'], 2)} times as {much}"
    return f"{size} (typically {both})"


def _labels(rows: Sequence[Row]) -> str:
    return listed([metric_named(row["metric"]).in_sentence for row in rows])


def arm_titles(arm: str, baseline: str, builds: Mapping[str, Build]) -> tuple[str, str]:
    """`codegraph 1.6.1 (new)` and `1.4.1 (baseline)`. The rest of a report goes by the arms' names."""
    own, other = builds.get(arm), builds.get(baseline)
    titles = [" ".join(build).strip() if build else "" for build in (own, other)]
    if own and own == other:
        return arm, f"{baseline} (both use {titles[0]})"
    if own and other and own.server == other.server:
        titles[1] = other.version if other.version[:1].isdigit() else titles[1]
    first, second = (
        name if title in ("", name) else f"{title} ({name})"
        for title, name in zip(titles, (arm, baseline), strict=True)
    )
    return first, second


def _ruling(verdict: GateVerdict, arm: str, baseline: str, builds: Mapping[str, Build]) -> str:
    new, old = arm_titles(arm, baseline, builds)
    if arm in builds and baseline in builds and builds[arm].server == builds[baseline].server:
        return {
            "pass": f"{new} may replace {old}.",
            "fail": f"{new} should not replace {old}.",
            "inconclusive": f"This run cannot say whether {new} may replace {old}.",
        }[verdict]
    return {
        "pass": f"{new} passes against {old}.",
        "fail": f"{new} fails against {old}.",
        "inconclusive": f"This run cannot say whether {new} passes against {old}.",
    }[verdict]


def _trend(found: Mapping[Heading, Sequence[Row]], new: str, old: str) -> str | None:
    """The decision where there are no bars; None if the runs decide nothing."""
    better, worse = found.get(Heading.BETTER, []), found.get(Heading.WORSE, [])
    overall = [metric_named(row["metric"]).in_sentence for row in worse if row["target"] is None]
    losses = listed([*overall, *dict.fromkeys(row["target"] for row in worse if row["target"])])
    if better:
        return f"{new} is better than {old} on {_labels(better)}{f', but worse on {losses}' * bool(worse)}."
    if worse:
        return f"{new} is worse than {old} on {losses}."
    return None if Heading.UNDECIDED in found else f"{new} is neither better nor worse than {old}."
