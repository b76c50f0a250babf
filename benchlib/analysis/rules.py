"""The four rules by which a sample decides a bar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from benchlib.analysis.metrics import Metric
from benchlib.analysis.numbers import change_span, number, percent, plural
from benchlib.analysis.samples import Change, Measured, Sample, values
from benchlib.analysis.sizing import Shortfall, shortfall
from benchlib.analysis.statistics import ALPHA, TOLERANCE, holm, mean, upper_bound
from benchlib.study.bars import Bar

Verdict = Literal["pass", "fail", "inconclusive", "not measured"]

RATIO_MARGIN = 0.1
_NAMED_IN_A_SENTENCE = 3


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    reason: str
    # The trials that decided it.
    trials: Sequence[str] = ()
    # Whether noise is what leaves it open, and what would likely close it.
    noisy: bool = False
    needs: Shortfall | None = None
    # For `every`: how often a trial may still miss the limit, when none did.
    miss_rate_at_most: float | None = None
    caveat: str | None = None


def judge(bar: Bar, sample: Sample, alpha: float = ALPHA) -> Ruling:
    """A bar that has not failed cannot pass while a planned trial has no value, so crashing wins nothing."""
    if not (any(task.new for task in sample.tasks) if bar.rule == "every" else sample.pairs):
        ruling = Ruling("not measured", f"No counted trial gives {bar.metric} for {_arms(bar, sample)}.")
    elif bar.rule == "every":
        ruling = _every(bar, sample)
    elif bar.rule == "interval":
        ruling = _interval(bar, sample, alpha)
    else:
        ruling = _each_task(bar, sample)
    if sample.refused:
        # An error comes quickly and is short, so it would pass for a gain.
        reason = f"The server answered every call with an error in {listing(sample.refused)}. {ruling.reason}"
        failed = ruling.verdict == "fail"
        ruling = replace(ruling, reason=reason) if failed else Ruling("inconclusive", reason, sample.refused)
    if ruling.verdict == "fail" or not sample.missing:
        return ruling
    gaps = listing([f"{trial} ({why})" for trial, why in sample.missing.items()])
    have = "has" if len(sample.missing) == 1 else "have"
    reason = f"{plural(len(sample.missing), 'planned trial')} {have} no counted {bar.metric}: {gaps}."
    if ruling.verdict != "not measured":
        reason += f" Of the rest: {ruling.reason}"
    return replace(ruling, verdict="inconclusive", reason=reason, trials=list(sample.missing))


def listing(items: Sequence[str], separator: str = ", ") -> str:
    rest = len(items) - _NAMED_IN_A_SENTENCE
    return separator.join(items[:_NAMED_IN_A_SENTENCE]) + (f" and {rest} more" if rest > 0 else "")


def _arms(bar: Bar, sample: Sample) -> str:
    return sample.arm if bar.rule == "every" else f"both {sample.arm} and {sample.baseline}"


def _every(bar: Bar, sample: Sample) -> Ruling:
    def meets(value: float) -> bool:
        return (
            (bar.at_most is None or value <= bar.at_most + TOLERANCE)
            and (bar.at_least is None or value >= bar.at_least - TOLERANCE)
            and (bar.above is None or value > bar.above + TOLERANCE)
        )

    show = sample.metric.show
    limits = {"at most": bar.at_most, "at least": bar.at_least, "above": bar.above}
    wanted = " and ".join(f"{words} {show(limit)}" for words, limit in limits.items() if limit is not None)
    runs = [run for task in sample.tasks for run in task.new]
    trials = f"{plural(len(runs), 'trial')} of {sample.arm}"
    if misses := [run for run in runs if not meets(run.value)]:
        which = listing([f"{show(run.value)} in {run.trial}" for run in misses])
        reason = f"{bar.metric} must be {wanted}, and in {len(misses)} of {trials} it is not: {which}."
        return Ruling("fail", reason, _ids(misses))

    reason = f"{bar.metric} is {wanted} in {'the' if len(runs) == 1 else 'all'} {trials}"
    if sample.is_exact and not any(task.mined for task in sample.tasks):
        return Ruling("pass", f"{reason}.", _ids(runs))
    # Replaying a question again tells nothing new.
    bound = upper_bound(0, sum(bool(task.new) for task in sample.tasks) if sample.is_exact else len(runs))
    reason += f"; a miss could still come in up to {percent(bound)} of trials (exact 95% bound)."
    return Ruling("pass", reason, _ids(runs), miss_rate_at_most=bound)


def _each_task(bar: Bar, sample: Sample) -> Ruling:
    """The `median` and `worst` rules: one figure of each arm, compared on every task."""
    metric, sign = sample.metric, _sign(sample)
    pick = median if bar.rule == "median" else max if sign > 0 else min
    excesses = []
    for task in sample.pairs:
        before, after = pick(values(task.baseline)), pick(values(task.new))
        allowed = _margin(bar, sample) * (abs(before) if metric.scale == "ratio" else 1)
        text = f"{task.label} {metric.show(after)} against {metric.show(before)}"
        deciding = [run for run in task.new if sign * (run.value - before) - allowed > TOLERANCE]
        excesses.append((sign * (after - before) - allowed, text, deciding))
    excesses.sort(key=lambda excess: -excess[0])

    caveat = None
    if not sample.is_exact:
        caveat = (
            "The median and worst rules take no account of noise: on noisy timings they fail identical "
            "builds about half the time or more. The interval rule allows for it."
        )
    subject = f"The {bar.rule} {bar.metric} of {sample.arm}"
    beyond = f" by more than {_show_margin(bar, sample)}" if _margin(bar, sample) else ""
    if failed := [excess for excess in excesses if excess[0] > TOLERANCE]:
        which = listing([text for _, text, _ in failed], "; ")
        reason = f"{subject} is worse than that of {sample.baseline}{beyond}: {which}."
        return Ruling("fail", reason, _ids([run for *_, runs in failed for run in runs]), caveat=caveat)
    reason = (
        f"{subject} is on no task worse than that of {sample.baseline}{beyond}; closest: {excesses[0][1]}."
    )
    return Ruling("pass", reason, _all_ids(sample), caveat=caveat)


def _interval(bar: Bar, sample: Sample, alpha: float) -> Ruling:
    change = sample.change()
    margin, shown_margin = _margin_of_change(bar, sample, change), _show_margin(bar, sample)
    shown = _show_interval(sample.metric, change, alpha)
    found = f"{bar.metric} of {sample.arm} against {sample.baseline} is {shown}"
    trials = _all_ids(sample)
    if change.estimate is None:
        return Ruling(
            "inconclusive", f"{found}.", trials, noisy=True, needs=shortfall(sample, change, margin, alpha)
        )

    worsening, half = _sign(sample) * change.mean, change.estimate.half_width(alpha)
    if worsening + half <= margin + TOLERANCE:
        passing = Ruling("pass", f"{found}, within the margin of {shown_margin}.", trials)
        return _worse_target(bar, sample, alpha, found) or passing
    if worsening - half > TOLERANCE:
        return Ruling("fail", f"{found}: worse, and not within the margin of {shown_margin}.", trials)
    if (worse := _worse_target(bar, sample, alpha, found)) and worse.verdict == "fail":
        return worse
    reason = f"{found}: it may be no worse, or worse by more than the margin of {shown_margin}."
    needs = shortfall(sample, change, max(margin - worsening, worsening), alpha)
    return Ruling("inconclusive", reason, trials, noisy=True, needs=needs)


def _worse_target(bar: Bar, sample: Sample, alpha: float, overall: str) -> Ruling | None:
    """Gains elsewhere must not hide a target that is clearly worse by itself."""
    targets = sample.by_target()
    if len(targets) < 2:
        return None
    changes = [each.change(sample.scale) for each in targets.values()]
    corrected = holm([change.estimate.p if change.estimate else None for change in changes])
    strict = alpha / len(targets)
    rulings = []
    for (name, target), change, p in zip(targets.items(), changes, corrected, strict=True):
        worsening, margin = _sign(sample) * change.mean, _margin_of_change(bar, target, change)
        if change.estimate is None or p is None or p >= alpha or worsening <= 0:
            continue
        if worsening + change.estimate.half_width(alpha) <= margin + TOLERANCE:
            continue
        reason = f"{name} is clearly worse by itself, {_show_interval(sample.metric, change, alpha)}"
        if worsening - change.estimate.half_width(strict) > margin + TOLERANCE:
            reason += f", and beyond the margin of {_show_margin(bar, sample)}. Overall, {overall}."
            return Ruling("fail", reason, _all_ids(target))
        needs = shortfall(target, change, abs(worsening - margin), strict)
        reason += f". Overall, {overall}."
        rulings.append(Ruling("inconclusive", reason, _all_ids(target), noisy=True, needs=needs))
    return rulings[0] if rulings else None


def _sign(sample: Sample) -> int:
    """What a change is multiplied by, so that worse is positive."""
    return -1 if sample.metric.worse == "lower" else 1


def _margin(bar: Bar, sample: Sample) -> float:
    default = RATIO_MARGIN if sample.metric.scale == "ratio" else 0
    return default if bar.margin is None else bar.margin


def _margin_of_change(bar: Bar, sample: Sample, change: Change) -> float:
    """The margin in the change's own terms: logs for a ratio, else an amount."""
    margin, sign = _margin(bar, sample), _sign(sample)
    if change.scale == "ratio":
        return abs(math.log(1 + sign * margin)) if sign * margin > -1 else math.inf
    if sample.metric.scale == "ratio":
        return margin * abs(mean([mean(values(task.baseline)) for task in sample.pairs]))
    return margin


def _show_interval(metric: Metric, change: Change, alpha: float) -> str:
    """The change, and its interval in brackets."""
    scale, middle, low, high, _ = change.comparison(alpha)
    shown = metric.show_change(middle, scale)
    if change.method == "exact":
        return f"{shown} (exact)"
    if low is None or high is None:
        return f"{shown} (too few runs for an interval)"
    if metric.kind == "share" and abs(middle) <= 1:
        low, high = max(low, -1), min(high, 1)
    if scale == "ratio":
        ends = change_span(low, high)
    else:
        ends = f"{metric.show_change(low, scale).removesuffix(' pts')} to {metric.show_change(high, scale)}"
    return f"{shown} ({number(100 * (1 - alpha))}% interval {ends})"


def _show_margin(bar: Bar, sample: Sample) -> str:
    margin = _margin(bar, sample)
    if sample.metric.scale == "ratio":
        return f"{number(100 * margin)}%"
    return sample.metric.show_change(margin, "difference").removeprefix("+")


def _ids(runs: Sequence[Measured]) -> list[str]:
    return [run.trial for run in runs]


def _all_ids(sample: Sample) -> list[str]:
    return [run.trial for task in sample.pairs for run in (*task.baseline, *task.new)]
