"""The first screen of an A/B, which the terminal, the report and a pull request all show."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any, NamedTuple

import polars as pl

from benchlib.analysis import numbers
from benchlib.analysis.gate import BUILT_IN, BarResult, Gate, GateVerdict, verdict_of
from benchlib.analysis.metrics import metric_named
from benchlib.reporting.text import (
    Rich,
    Tone,
    as_text,
    badge,
    bullets,
    callout,
    details,
    escape_html,
    escape_markdown,
    note,
    phrase,
    plain,
    say,
    stack,
    trial_link,
)

Row = Mapping[str, Any]

BETTER, WORSE, UNCHECKED, ALLOWED = "Better", "Worse", "Worse, and not checked", "Worse, but within its bar"
CHANGED, SAME, UNDECIDED = "Also changed", "The same", "No clear change"
NOT_MEASURED = "Not measured"
LOST_MOST = "The questions that lost most"
_HEADINGS = (WORSE, BETTER, UNCHECKED, ALLOWED, CHANGED, SAME, UNDECIDED, NOT_MEASURED, LOST_MOST)
_TONES: dict[str, Tone] = {"pass": "good", "fail": "bad", "inconclusive": "unsure"}
_MAX_NAMED = 4
_MAX_LINES = 6
# A ratio that is neither good nor bad is worth a line only from this size on.
_NOTABLE = 0.1


class Build(NamedTuple):
    server: str
    # Such as "1.6.1" or "at main"; empty if unknown.
    version: str


@dataclass(frozen=True, repr=False)
class Summary:
    """A decision, what was checked, and under each heading its sentences."""

    decision: Rich
    tone: Tone = "plain"
    checked: Sequence[BarResult] = ()
    sections: dict[str, list[Rich]] = field(default_factory=lambda: defaultdict(list))
    notes: list[Rich] = field(default_factory=list)
    passed_checks: int = 0

    def as_rich(self) -> Rich:
        """For a page, on which a table gives the reasons of the bars that pass."""
        checked = [
            phrase(
                "{verdict} {title}" if bar.verdict == "pass" else "{verdict} “{title}”: {reason}",
                verdict=_verdict(bar.verdict),
                title=bar.title,
                reason=reason_of(bar),
            )
            for bar in self.checked
        ]
        checked += [
            phrase("{verdict} {what}", verdict=_verdict("pass"), what=each) for each in self._passed()
        ]
        blocks = [stack(say("**Checked:**"), bullets(checked))] if checked else []
        for heading, lines in self._filled():
            if heading == LOST_MOST and self.tone != "bad":
                blocks.append(details(heading, bullets(lines)))
                continue
            template = "**{heading}:**" if lines[1:] else "**{heading}:** {line}"
            blocks += [say(template, heading=heading, line=lines[0]), bullets(lines if lines[1:] else [])]
        notes = (note("{text}", text=text) for text in self.notes)
        return callout(say("{text}", text=self.decision), *blocks, *notes, tone=self.tone)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self.as_rich()._repr_mimebundle_()

    def __repr__(self) -> str:
        """For a terminal."""
        lines = [as_text(self.decision), ""]
        if self.checked:
            lines.append("Checked:")
        for bar in self.checked:
            why = f"{bar.reason}\n{bar.example or ''}".strip()
            lines += [f"  {bar.verdict.upper()}: {bar.title}", indent(why, " " * 6)]
        lines += [f"  PASS: {each}" for each in self._passed()]
        for heading, sentences in self._filled():
            lines.append(("\n  " if sentences[1:] else " ").join([f"{heading}:", *map(as_text, sentences)]))
        return "\n".join([*lines, *(f"Note: {as_text(text)}" for text in self.notes)]).rstrip()

    def _passed(self) -> list[str]:
        checks = numbers.plural(self.passed_checks, "built-in check")
        return [f"{checks} for a broken build or measurement"] if self.passed_checks else []

    def _filled(self) -> list[tuple[str, list[Rich]]]:
        return [(heading, self.sections[heading]) for heading in _HEADINGS if self.sections.get(heading)]


def summary_of(
    gate: Gate | None, changes: pl.DataFrame, pairs: Mapping[str, str], builds: Mapping[str, Build]
) -> Summary:
    """`pairs` gives each compared arm's baseline, and `builds` what is known of each arm's server."""
    checked = sorted(gate.all if gate else [], key=lambda bar: (bar.verdict == "pass", bar.verdict != "fail"))
    sections: dict[str, list[Rich]] = defaultdict(list)
    decisions, undecided = [], []
    for arm, baseline in pairs.items():
        its_bars = [bar for bar in checked if bar.arm in (arm, "")]
        found = _sorted_changes(changes.filter(arm=arm), its_bars, bool(checked))
        for heading, rows in found.items():
            is_list = heading in (SAME, UNDECIDED)
            lines = [f"{_labels(rows)}."] if is_list else [_sentence(row) for row in rows]
            if lines[_MAX_LINES:]:
                lines[_MAX_LINES:] = [f"And {len(lines) - _MAX_LINES:,} more."]
            template = "{line}" if len(pairs) == 1 else "**{arm}**: {line}"
            sections[heading] += [phrase(template, arm=arm, line=line) for line in lines]
        if gate and checked:
            verdict = gate.verdict if len(pairs) == 1 else verdict_of([(b.verdict, b.hard) for b in its_bars])
            decisions += [_ruling(verdict, arm, baseline, builds)] if its_bars else []
        elif arm not in changes["arm"]:
            decisions.append(f"{arm} cannot be compared with {baseline}: no question has a figure from both.")
        elif trend := _trend(found, *_names(arm, baseline, builds)):
            decisions.append(trend)
        else:
            undecided.append(_names(arm, baseline, builds))
    if undecided:
        arms, baselines = (listed(list(dict.fromkeys(names)), "or") for names in zip(*undecided, strict=True))
        decisions.append(f"These runs do not decide whether {arms} is better or worse than {baselines}.")
    notes = [plain(caveat) for caveat in gate.caveats] if gate else []
    if gate and checked:
        template = "**{decision}** {reason}" if decisions else "**{reason}**"
        decision = phrase(template, decision=" ".join(decisions), reason=gate.reason)
        passed = sum(check.verdict == "pass" for check in gate.checks)
        return Summary(decision, _TONES[gate.verdict], checked, sections, notes, passed)
    decision = phrase(
        "**{text}**", text=" ".join(decisions) or "There is only one arm, so nothing is compared."
    )
    return Summary(decision, "plain", (), sections, [*notes, *([plain(gate.reason)] if gate else [])])


def reason_of(bar: BarResult) -> Rich:
    """A bar's reason, in which the name of a trial opens its timeline."""
    named = sorted((trial for trial in bar.trials if trial in bar.reason), key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, named))})", bar.reason) if named else [bar.reason]
    linked = "".join(trial_link(part, part).html if part in named else escape_html(part) for part in parts)
    return Rich(escape_markdown(bar.reason), linked)


def listed(names: Sequence[str], last: str = "and") -> str:
    """a, b and c; or the first few and how many more."""
    if len(names) > _MAX_NAMED + 1:
        names = [*names[:_MAX_NAMED], f"{len(names) - _MAX_NAMED:,} more"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if names[1:] else "".join(names)


def _sorted_changes(changes: pl.DataFrame, bars: Sequence[BarResult], is_gated: bool) -> dict[str, list[Row]]:
    """One arm's changes by heading. A metric goes under one heading, so that no line contradicts another."""
    found: dict[str, list[Row]] = defaultdict(list)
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
        worse = ALLOWED if verdicts else UNCHECKED if is_gated else WORSE
        overall = rows.filter(pl.col("target").is_null()).row(0, named=True)
        targets, finding = rows.drop_nulls("target"), overall["finding"]
        if finding == "undecided" and targets.height > 1 and targets["finding"].n_unique() == 1:
            # Two or three targets say little about other repositories, even if each of them is decided.
            finding = targets["finding"][0]
            overall["where"] = f" on each of the {targets.height} targets"
        if finding != "worse":
            # A loss on one target must not hide in the average.
            losses = targets.filter(finding="worse").to_dicts()
            found[worse] += [row | {"where": f" on {row['target']}"} for row in losses]
            if losses and finding == "undecided":
                continue
        if finding == "worse":
            found[worse].append(overall)
        elif finding == "better" and not is_broken:
            found[BETTER].append(overall)
        elif finding in ("higher", "lower") and _is_notable(overall):
            found[CHANGED].append(overall)
        elif finding in ("same", "undecided") and not verdicts:
            found[SAME if finding == "same" else UNDECIDED].append(overall)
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


def _names(arm: str, baseline: str, builds: Mapping[str, Build]) -> tuple[str, str]:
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
    new, old = _names(arm, baseline, builds)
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


def _trend(found: Mapping[str, Sequence[Row]], new: str, old: str) -> str | None:
    """The decision where there are no bars; None if the runs decide nothing."""
    better, worse = found.get(BETTER, []), found.get(WORSE, [])
    overall = [metric_named(row["metric"]).in_sentence for row in worse if row["target"] is None]
    losses = listed([*overall, *dict.fromkeys(row["target"] for row in worse if row["target"])])
    if better:
        return f"{new} is better than {old} on {_labels(better)}{f', but worse on {losses}' * bool(worse)}."
    if worse:
        return f"{new} is worse than {old} on {losses}."
    return None if UNDECIDED in found else f"{new} is neither better nor worse than {old}."


def _verdict(word: str) -> Rich:
    return Rich(f"{word.upper()}:", badge(word).html)
