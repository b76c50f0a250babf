"""The four rules that decide a bar from a sample, and the sentence that explains each verdict."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, median
from typing import Literal

from benchlib.analysis.metrics import Metric
from benchlib.analysis.numbers import change_span, number, percent, plural
from benchlib.analysis.samples import Change, Measured, Sample, TaskRuns, values
from benchlib.analysis.sizing import Shortfall, shortfall
from benchlib.analysis.statistics import ALPHA, TOLERANCE, holm, mean, upper_bound
from benchlib.analysis.yes_no import flipped_signs_p
from benchlib.study.bars import Bar

Verdict = Literal["pass", "fail", "inconclusive", "not measured"]

RATIO_MARGIN = 0.1
_NAMED_IN_A_SENTENCE = 3
# Up to this many changes get the exact test; for more, the normal approximation is close and much quicker.
_MAX_EXACT_CHANGES = 15
# A fault that hits one question in ten can miss this many questions altogether.
_FEW = 30


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    reason: str
    # The trials that decided it.
    trials: Sequence[str] = ()
    # Whether it is undecided because of noise, and how much more would likely decide it.
    noisy: bool = False
    needs: Shortfall | None = None
    # For `every`: how often a trial may still miss the limit, when none did.
    miss_rate_at_most: float | None = None
    caveat: str | None = None
    # Part of a response that shows the fault. It may quote source.
    example: str | None = None


def judge(bar: Bar, sample: Sample, alpha: float = ALPHA) -> Ruling:
    """A bar cannot pass while a planned trial has no value, so a build gains nothing by crashing."""
    label = sample.metric.in_sentence
    if not (any(task.new for task in sample.tasks) if bar.rule == "every" else sample.pairs):
        arms = sample.arm if bar.rule == "every" else f"both {sample.arm} and {sample.baseline}"
        ruling = Ruling("not measured", f"There is no figure for {label} from {arms}.")
    elif bar.rule == "every":
        ruling = _every(bar, sample)
    elif bar.rule != "interval":
        ruling = _each_task(bar, sample)
    elif sample.is_replayed_sample:
        ruling = _replayed_questions(bar, sample, alpha)
    else:
        ruling = _interval(bar, sample, sample.change(), alpha)
    if sample.refused:
        # An error comes quickly and is short, so it would look like a gain.
        reason = f"The server answered every call with an error in {listing(sample.refused)}."
        failed = replace(ruling, reason=f"{reason} {ruling.reason}")
        ruling = failed if ruling.verdict == "fail" else Ruling("inconclusive", reason, sample.refused)
    if ruling.verdict == "fail" or not sample.missing:
        return ruling
    gaps = listing([f"{trial} ({why})" for trial, why in sample.missing.items()])
    have = "has" if len(sample.missing) == 1 else "have"
    reason = f"{plural(len(sample.missing), 'planned trial')} {have} no figure for {label}: {gaps}."
    if ruling.verdict != "not measured":
        reason += f" Of the rest: {ruling.reason}"
    return replace(ruling, verdict="inconclusive", reason=reason, trials=list(sample.missing))


def listing(items: Sequence[str], separator: str = ", ") -> str:
    rest = len(items) - _NAMED_IN_A_SENTENCE
    return separator.join(items[:_NAMED_IN_A_SENTENCE]) + (f" and {rest} more" if rest > 0 else "")


def chance_of(changes: Sequence[float]) -> float:
    """The two-sided p of paired changes, if each was as likely to go the other way. Zeros do not count."""
    moved = [change for change in changes if abs(change) > TOLERANCE]
    if len(moved) > _MAX_EXACT_CHANGES:
        return 2 * NormalDist().cdf(-abs(math.fsum(moved)) / math.hypot(*moved))
    largest = max(map(abs, moved), default=1)
    return flipped_signs_p([change / largest for change in moved])


def _every(bar: Bar, sample: Sample) -> Ruling:
    def meets(value: float) -> bool:
        return (
            (bar.at_most is None or value <= bar.at_most + TOLERANCE)
            and (bar.at_least is None or value >= bar.at_least - TOLERANCE)
            and (bar.above is None or value > bar.above + TOLERANCE)
        )

    show, label = sample.metric.show, sample.metric.in_sentence
    limits = {"at most": bar.at_most, "at least": bar.at_least, "above": bar.above}
    wanted = " and ".join(f"{words} {show(limit)}" for words, limit in limits.items() if limit is not None)
    runs = [run for task in sample.tasks for run in task.new]
    trials = plural(len(runs), "trial")
    if misses := [run for run in runs if not meets(run.value)]:
        which = listing([f"{show(run.value)} in {run.trial}" for run in misses])
        reason = (
            f"{sample.arm} must keep {label} {wanted}, and did not in {len(misses)} of {trials}: {which}."
        )
        return Ruling("fail", reason, _ids(misses))

    reason = (
        f"{sample.arm} kept {label} {wanted} in {'its only trial' if len(runs) == 1 else f'all {trials}'}."
    )
    if sample.is_exact and not any(task.mined for task in sample.tasks):
        return Ruling("pass", reason, _ids(runs))
    # Replaying a question again tells nothing new.
    bound = upper_bound(0, sum(bool(task.new) for task in sample.tasks) if sample.is_exact else len(runs))
    reason += f" It could still miss that in up to {percent(bound)} of trials (95% bound)."
    return Ruling("pass", reason, _ids(runs), miss_rate_at_most=bound)


def _each_task(bar: Bar, sample: Sample) -> Ruling:
    """The `median` and `worst` rules: one figure of each arm, compared on every task."""
    metric, sign, arm, baseline = sample.metric, _sign(sample), sample.arm, sample.baseline
    pick = median if bar.rule == "median" else max if sign > 0 else min
    compared = []
    for task in sample.pairs:
        before, after = pick(values(task.baseline)), pick(values(task.new))
        allowed = _margin(bar, sample) * (abs(before) if metric.scale == "ratio" else 1)
        deciding = [run for run in task.new if sign * (run.value - before) - allowed > TOLERANCE]
        if sign * (after - before) > TOLERANCE:
            compared.append(
                (sign * (after - before) - allowed, _versus(metric, task, before, after), deciding)
            )
    compared.sort(key=lambda each: -each[0])

    caveat = None
    if not sample.is_exact:
        caveat = (
            "The median and worst rules ignore noise, so on timings they fail identical builds at least "
            "half the time. The interval rule allows for noise."
        )
    has_repeats = any(len(task.new) > 1 for task in sample.pairs)
    label = metric.in_sentence + (f" (its {bar.rule} trial)" if has_repeats else "")
    margin = _show_margin(bar, sample)
    if failed := [each for each in compared if each[0] > TOLERANCE]:
        beyond = f", by more than the {margin} allowed" if _margin(bar, sample) else ""
        which = listing([text for _, text, _ in failed], "; ")
        reason = f"{arm} is worse than {baseline} on {label}{beyond}: {which}."
        return Ruling("fail", reason, _ids([run for *_, runs in failed for run in runs]), caveat=caveat)
    questions = len({task.label for task in sample.pairs})
    where = f"any of the {questions:,} questions" if questions > 1 else sample.pairs[0].label or "this task"
    if compared:
        reason = f"{arm} is worse than {baseline} on {label}, at worst {compared[0][1]}."
        reason += f" That is within the {margin} that the bar allows."
    elif metric.name == "answers_missed" and sample.pairs[0].answer_file:
        reason = f"{arm} delivers every answer file that {baseline} delivers."
    else:
        reason = f"{arm} is no worse than {baseline} on {label} for {where}."
    return Ruling("pass", reason, _all_ids(sample), caveat=caveat)


def _versus(metric: Metric, task: TaskRuns, before: float, after: float) -> str:
    if task.answer_file and metric.name == "answers_missed":
        return f"it misses {task.answer_file} for {task.label}"
    place = (f" of {task.answer_file}" if task.answer_file else "") + (task.label and f" for {task.label}")
    return f"{metric.show(after)} against {metric.show(before)}{place}"


def _replayed_questions(bar: Bar, sample: Sample, alpha: float) -> Ruling:
    """The `interval` rule where questions are a sample, but each question's result is free of noise.

    Most changes to a server move few questions, and the others would dilute a loss until it fits any
    margin. So the margin must hold for the questions that moved, too.
    """
    # Sizes add up in a bill. On logs, one empty response that is now answered would outweigh many others.
    change, sign = sample.change("difference"), _sign(sample)
    losses = [sign * (mean(values(task.new)) - mean(values(task.baseline))) for task in sample.pairs]
    worse = [task for task, loss in zip(sample.pairs, losses, strict=True) if loss > TOLERANCE]
    better, questions = sum(loss < -TOLERANCE for loss in losses), plural(len(losses), "question")
    arm, baseline, label = sample.arm, sample.baseline, sample.metric.in_sentence
    if not worse and sample.is_exact:
        if all(task.lines_sent == "same" for task in sample.pairs):
            reason = f"{arm} delivers the same lines as {baseline} for all {questions}."
        elif better:
            reason = f"{arm} is better than {baseline} on {label} for {better:,} of {questions}, and never "
            reason += f"worse: {_levels(sample, change)}."
        else:
            reason = f"{arm} and {baseline} are equal on {label} for all {questions}."
        caveat = f"With only {questions}, a loss may go unseen." if len(losses) < _FEW else None
        return Ruling("pass", reason, _all_ids(sample), caveat=caveat)

    ruling = _interval(bar, sample, change, alpha)
    if not worse or (ruling.verdict == "pass" and sample.metric.scale == "ratio"):
        return ruling
    moved = len(worse) + better
    counts = f"It is worse on {len(worse):,} of {questions}, and better on {better or 'none'}."
    margin, loss_where_moved = _margin_of_change(bar, sample, change), math.fsum(losses) / moved
    is_diluted = sample.metric.scale == "difference" and loss_where_moved > margin + TOLERANCE
    is_clear = change.estimate is not None and sign * change.mean > change.estimate.half_width(alpha)
    # A t interval calls four losses among many ties clear, though luck gives that one time in sixteen.
    # It is also too sure when one file has many of the questions.
    by_cluster: dict[object, float] = defaultdict(float)
    for cluster, loss in zip(sample.clusters or range(len(losses)), losses, strict=True):
        by_cluster[cluster] += loss
    may_be_luck = is_clear and chance_of(list(by_cluster.values())) >= alpha
    if (ruling.verdict == "pass" and not is_diluted) or (ruling.verdict == "fail" and not may_be_luck):
        return replace(ruling, reason=f"{ruling.reason} {counts}")

    found, trials = _figures(sample, change, alpha), _ids([run for task in worse for run in task.new])
    # A build that only drops lines cannot gain on any question, so its losses are not bad luck.
    only_drops = all(task.lines_sent in ("same", "fewer") for task in sample.pairs) and not better
    if is_diluted and ((is_clear and not may_be_luck) or only_drops):
        average = sample.metric.show_change(sign * loss_where_moved, "difference")
        reason = (
            f"{arm} is worse than {baseline} on {label}: {_levels(sample, change)}. {counts} Where it "
            f"differs, the average change is {average}. {_allowance(bar, sample)}"
        )
        return Ruling("fail", reason, trials)
    if ruling.verdict == "inconclusive" and not (is_diluted and 2 * moved <= len(losses)):
        return replace(ruling, reason=f"{ruling.reason} {counts}")
    reason = f"{arm} may be worse than {baseline} on {label}: {found}. {counts} That could be chance."
    needs = shortfall(sample, change, abs(change.mean), alpha)
    return Ruling("inconclusive", reason, trials, noisy=True, needs=needs)


def _interval(bar: Bar, sample: Sample, change: Change, alpha: float) -> Ruling:
    margin, allowed = _margin_of_change(bar, sample, change), _show_margin(bar, sample)
    arm, trials = sample.arm, _all_ids(sample)
    found = f"than {sample.baseline} on {sample.metric.in_sentence}: {_figures(sample, change, alpha)}."
    undecided = (
        f"The runs cannot tell whether {arm} is {f'more than {allowed} ' if margin else ''}worse {found}"
    )
    if change.estimate is None:
        needs = shortfall(sample, change, margin, alpha)
        return Ruling("inconclusive", undecided, trials, noisy=True, needs=needs)

    worsening, half = _sign(sample) * change.mean, change.estimate.half_width(alpha)
    target = _worse_target(bar, sample, change, alpha)
    if worsening + half <= margin + TOLERANCE:
        if worsening + half < -TOLERANCE:
            reason = f"{arm} is better {found}"
        elif worsening <= TOLERANCE:
            reason = f"{arm} {'looks' if half else 'is'} no worse {found}"
        else:
            verb = "is" if worsening - half > TOLERANCE else "may be"
            reason = f"{arm} {verb} worse {found} That is within the {allowed} that the bar allows."
        return target or Ruling("pass", reason, trials)
    if worsening - half > TOLERANCE:
        doubt = " The interval reaches past that." if worsening <= margin else ""
        return Ruling("fail", f"{arm} is worse {found} {_allowance(bar, sample)}{doubt}", trials)
    if target and target.verdict == "fail":
        return target
    needs = shortfall(sample, change, max(margin - worsening, worsening), alpha)
    return Ruling("inconclusive", undecided, trials, noisy=True, needs=needs)


def _worse_target(bar: Bar, sample: Sample, overall: Change, alpha: float) -> Ruling | None:
    """Gains elsewhere must not hide a target that is clearly worse by itself."""
    targets = sample.by_target()
    if len(targets) < 2:
        return None
    changes = [each.change(overall.scale) for each in targets.values()]
    corrected = holm([change.estimate.p if change.estimate else None for change in changes])
    strict = alpha / len(targets)
    rulings = []
    for (name, target), change, p in zip(targets.items(), changes, corrected, strict=True):
        worsening, margin = _sign(sample) * change.mean, _margin_of_change(bar, target, change)
        if change.estimate is None or p is None or p >= alpha or worsening <= 0:
            continue
        if worsening + change.estimate.half_width(alpha) <= margin + TOLERANCE:
            continue
        reason = (
            f"For {name} alone, {sample.arm} is worse than {sample.baseline} on {sample.metric.in_sentence}: "
            f"{_figures(target, change, alpha)}. {_allowance(bar, sample)} "
            f"Over all targets it is {_figures(sample, overall, alpha)}."
        )
        if worsening - change.estimate.half_width(strict) > margin + TOLERANCE:
            return Ruling("fail", reason, _all_ids(target))
        needs = shortfall(target, change, abs(worsening - margin), strict)
        rulings.append(Ruling("inconclusive", reason, _all_ids(target), noisy=True, needs=needs))
    return rulings[0] if rulings else None


def _sign(sample: Sample) -> int:
    """Multiplying a change by this makes a change for the worse positive."""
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


def _levels(sample: Sample, change: Change) -> str:
    """The arm's average against the baseline's."""
    ends = (change.start + change.mean, change.start)
    after, before = (math.exp(end) if change.scale == "ratio" else round(end, 9) for end in ends)
    return f"{sample.metric.show(after)} against {sample.metric.show(before)}"


def _figures(sample: Sample, change: Change, alpha: float) -> str:
    """Both arms' averages, and in brackets the change with its interval."""
    metric, levels = sample.metric, _levels(sample, change)
    scale, middle, low, high, _ = change.comparison(alpha)
    shown = metric.show_change(middle, scale)
    if change.method == "exact":
        return f"{levels} ({shown})" if abs(change.mean) > TOLERANCE else levels
    if low is None or high is None:
        return f"{levels} ({shown}, from too few runs for an interval)"
    if metric.kind == "share" and abs(middle) <= 1:
        low, high = max(low, -1), min(high, 1)
    if scale == "ratio":
        ends = change_span(low, high)
    else:
        ends = f"{metric.show_change(low, scale).removesuffix(' pts')} to {metric.show_change(high, scale)}"
    return f"{levels} ({shown}, {number(100 * (1 - alpha))}% interval {ends})"


def _allowance(bar: Bar, sample: Sample) -> str:
    return f"The bar allows {f'{_show_margin(bar, sample)} worse' if _margin(bar, sample) else 'no loss'}."


def _show_margin(bar: Bar, sample: Sample) -> str:
    margin = _margin(bar, sample)
    if sample.metric.scale == "ratio":
        return f"{number(100 * margin)}%"
    return sample.metric.show_change(margin, "difference").removeprefix("+")


def _ids(runs: Sequence[Measured]) -> list[str]:
    return list(dict.fromkeys(run.trial for run in runs))


def _all_ids(sample: Sample) -> list[str]:
    return _ids([run for task in sample.pairs for run in (*task.baseline, *task.new)])
