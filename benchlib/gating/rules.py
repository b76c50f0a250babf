"""The four rules that decide a bar from its pairs, and the sentence that explains each verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Literal

import polars as pl

from benchlib.frames.metrics import Metric
from benchlib.frames.numbers import change_span, number, percent, plural
from benchlib.gating.estimator import (
    Change,
    Shortfall,
    are_replayed_questions,
    clusters_of,
    estimate,
    is_exact,
)
from benchlib.gating.pairs import GAIN, LABEL, MEANS, complete, flat
from benchlib.gating.statistics import ALPHA, TOLERANCE, flipped_signs_p, holm, upper_bound
from benchlib.study.answer_keys import HISTORY_BUDGET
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
    # For a check: the names by which `--accept` would waive what it found.
    accept: Sequence[str] = ()


@dataclass(frozen=True)
class Case:
    """A bar, and the pairs that decide it."""

    bar: Bar
    metric: Metric
    arm: str
    baseline: str
    pairs: pl.DataFrame
    alpha: float = ALPHA

    @cached_property
    def complete(self) -> pl.DataFrame:
        return complete(self.pairs)

    @cached_property
    def missing(self) -> dict[str, str]:
        return {gap["trial"]: gap["why"] for gap in flat(self.pairs, "missing")}

    @property
    def trials(self) -> list[str]:
        return list(dict.fromkeys(flat(self.complete, "baseline_trials", "trials")))

    @property
    def sign(self) -> int:
        """Multiplying a change by this makes a change for the worse positive."""
        return -1 if self.metric.worse == "lower" else 1

    @property
    def margin(self) -> float:
        default = RATIO_MARGIN if self.metric.scale == "ratio" else 0
        return default if self.bar.margin is None else self.bar.margin

    def margin_of(self, change: Change) -> float:
        """The margin in the change's own terms: logs for a ratio, else an amount."""
        if change.scale == "ratio":
            return abs(math.log(1 + self.sign * self.margin)) if self.sign * self.margin > -1 else math.inf
        if self.metric.scale == "ratio":
            return self.margin * abs(math.fsum(self.complete["baseline_value"]) / self.complete.height)
        return self.margin

    @property
    def shown_margin(self) -> str:
        if self.metric.scale == "ratio":
            return f"{number(100 * self.margin)}%"
        return self.metric.show_change(self.margin, "difference").removeprefix("+")

    @property
    def allowance(self) -> str:
        return f"The bar allows {f'{self.shown_margin} worse' if self.margin else 'no loss'}."

    @property
    def than(self) -> str:
        return f"than {self.baseline} on {self.metric.in_sentence}"


def judge(case: Case) -> Ruling:
    """A bar cannot pass while a planned trial has no value, so a build gains nothing by crashing."""
    label, rule, missing = case.metric.in_sentence, case.bar.rule, case.missing
    if not (case.pairs["value"].count() if rule == "every" else case.complete.height):
        arms = case.arm if rule == "every" else f"both {case.arm} and {case.baseline}"
        ruling = Ruling("not measured", f"There is no figure for {label} from {arms}.")
    elif rule == "every":
        ruling = _every(case)
    elif rule != "interval":
        ruling = _each_task(case)
    elif are_replayed_questions(case.pairs):
        ruling = _replayed_questions(case, estimate(case.pairs))
    else:
        ruling = _interval(case, estimate(case.pairs))
    if refused := list(dict.fromkeys(flat(case.pairs, "refused"))):
        # An error comes quickly and is short, so it would look like a gain.
        reason = f"The server answered every call with an error in {listing(refused)}."
        failed = replace(ruling, reason=f"{reason} {ruling.reason}")
        ruling = failed if ruling.verdict == "fail" else Ruling("inconclusive", reason, refused)
    if ruling.verdict == "fail" or not missing:
        return ruling
    gaps = listing([f"{trial} ({why})" for trial, why in missing.items()])
    have = "has" if len(missing) == 1 else "have"
    reason = f"{plural(len(missing), 'planned trial')} {have} no figure for {label}: {gaps}."
    if ruling.verdict != "not measured":
        reason += f" Of the rest: {ruling.reason}"
    return replace(ruling, verdict="inconclusive", reason=reason, trials=list(missing))


def with_room_for_recall(case: Case, ruling: Ruling, recall: pl.DataFrame) -> Ruling:
    """Recall is counted within a budget, so a build that fills it and finds more has not swollen."""
    if complete(recall).is_empty():
        return ruling
    gain = estimate(recall)
    if gain.mean <= 0 or gain.p is None or gain.p >= case.alpha:
        return ruling
    at_least_budget = pl.element().clip(lower_bound=HISTORY_BUDGET)
    beyond = case.pairs.with_columns(pl.col("baseline_values", "values").list.eval(at_least_budget))
    if judge(replace(case, pairs=beyond.with_columns(MEANS))).verdict != "pass":
        return ruling
    reason = (
        f"{case.arm} has more {case.metric.in_sentence}: {_levels(case.metric, estimate(case.pairs))}. "
        f"Its recall is clearly better, so responses may grow to {HISTORY_BUDGET:,} characters."
    )
    return Ruling("pass", reason, case.trials)


def trials_of(pairs: pl.DataFrame) -> list[str]:
    """The arm's own trials."""
    return list(dict.fromkeys(flat(pairs, "trials")))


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


def _every(case: Case) -> Ruling:
    bar, pairs, show, label = case.bar, case.pairs, case.metric.show, case.metric.in_sentence

    def meets(value: float) -> bool:
        return (
            (bar.at_most is None or value <= bar.at_most + TOLERANCE)
            and (bar.at_least is None or value >= bar.at_least - TOLERANCE)
            and (bar.above is None or value > bar.above + TOLERANCE)
        )

    limits = {"at most": bar.at_most, "at least": bar.at_least, "above": bar.above}
    wanted = " and ".join(f"{words} {show(limit)}" for words, limit in limits.items() if limit is not None)
    runs = dict(zip(flat(pairs, "trials"), flat(pairs, "values"), strict=True))
    trials = plural(len(runs), "trial")
    if misses := [trial for trial, value in runs.items() if not meets(value)]:
        which = listing([f"{show(runs[trial])} in {trial}" for trial in misses])
        reason = f"{case.arm} must keep {label} {wanted}, and did not in {len(misses)} of {trials}: {which}."
        return Ruling("fail", reason, misses)

    reason = f"{case.arm} kept {label} {wanted} in {'its only trial' if len(runs) == 1 else f'all {trials}'}."
    if is_exact(pairs) and not pairs.filter("applies")["mined"].any():
        return Ruling("pass", reason, list(runs))
    # Replaying a question again tells nothing new.
    bound = upper_bound(0, pairs["value"].count() if is_exact(pairs) else len(runs))
    reason += f" It could still miss that in up to {percent(bound)} of trials (95% bound)."
    return Ruling("pass", reason, list(runs), miss_rate_at_most=bound)


def _each_task(case: Case) -> Ruling:
    """The `median` and `worst` rules: one figure of each arm, compared on every task."""
    metric, sign, arm, baseline, rule = case.metric, case.sign, case.arm, case.baseline, case.bar.rule
    pick = pl.element().median() if rule == "median" else sign * (sign * pl.element()).max()
    tasks = case.complete.with_columns(
        before=pl.col("baseline_values").list.agg(pick), after=pl.col("values").list.agg(pick), label=LABEL
    )
    allowed = case.margin * (pl.col("before").abs() if metric.scale == "ratio" else 1)

    def loss(column: str) -> pl.Expr:
        return sign * (pl.col(column) - pl.col("before"))

    worse = tasks.filter(loss("after") > TOLERANCE).sort(allowed - loss("after"), maintain_order=True)
    failed = worse.filter(loss("after") - allowed > TOLERANCE)

    caveat = None
    if not is_exact(case.pairs):
        caveat = (
            "The median and worst rules ignore noise, so on timings they fail identical builds at least "
            "half the time. The interval rule allows for noise."
        )
    label = metric.in_sentence + (f" (its {rule} trial)" if (tasks["values"].list.len() > 1).any() else "")
    if failed.height:
        beyond = f", by more than the {case.shown_margin} allowed" if case.margin else ""
        reason = (
            f"{arm} is worse than {baseline} on {label}{beyond}: {listing(_versus(metric, failed), '; ')}."
        )
        deciding = failed.explode("values", "trials").filter(loss("values") - allowed > TOLERANCE)
        return Ruling("fail", reason, list(dict.fromkeys(deciding["trials"])), caveat=caveat)
    questions = tasks["label"].n_unique()
    where = f"any of the {questions:,} questions" if questions > 1 else tasks["label"][0] or "this task"
    if worse.height:
        reason = f"{arm} is within the {case.shown_margin} of {baseline} that the bar allows on {label}: "
        reason += f"at worst {_versus(metric, worse)[0]}."
    elif metric.name == "answers_missed" and tasks["answer_file"][0]:
        reason = f"{arm} delivers every answer file that {baseline} delivers."
    else:
        reason = f"{arm} is no worse than {baseline} on {label} for {where}."
    return Ruling("pass", reason, case.trials, caveat=caveat)


def _versus(metric: Metric, tasks: pl.DataFrame) -> list[str]:
    texts = []
    for label, file, before, after in tasks.select("label", "answer_file", "before", "after").iter_rows():
        place = (f" of {file}" if file else "") + (f" for {label}" if label else "")
        if file and metric.name == "answers_missed":
            texts.append(f"it misses {file} for {label}")
        else:
            texts.append(f"{metric.show(after)} against {metric.show(before)}{place}")
    return texts


def _replayed_questions(case: Case, change: Change) -> Ruling:
    """The `interval` rule where questions are a sample, but each question's result is free of noise.

    Most changes to a server move few questions, and the others would dilute a loss until it fits any
    margin. So the margin must hold for the questions that moved, too.
    """
    arm, metric, sign, alpha = case.arm, case.metric, case.sign, case.alpha
    tasks = case.complete.with_columns(loss=sign * GAIN)
    worse, better = tasks.filter(pl.col("loss") > TOLERANCE), int((tasks["loss"] < -TOLERANCE).sum())
    questions, lines_sent = plural(tasks.height, "question"), set(tasks["lines_sent"])
    if worse.is_empty() and is_exact(case.pairs):
        if lines_sent == {"same"}:
            reason = f"{arm} delivers the same lines as {case.baseline} for all {questions}."
        elif better:
            reason = f"{arm} is better {case.than} for {better:,} of {questions}, and never worse: "
            reason += f"{_levels(metric, change)}."
        else:
            reason = f"{arm} and {case.baseline} are equal on {metric.in_sentence} for all {questions}."
        caveat = f"With only {questions}, a loss may go unseen." if tasks.height < _FEW else None
        return Ruling("pass", reason, case.trials, caveat=caveat)

    ruling = _interval(case, change)
    if worse.is_empty() or (ruling.verdict == "pass" and metric.scale == "ratio"):
        return ruling
    moved = worse.height + better
    counts = f"It is worse on {worse.height:,} of {questions}, and better on {better or 'none'}."
    loss_where_moved = math.fsum(tasks["loss"]) / moved
    is_diluted = metric.scale == "difference" and loss_where_moved > case.margin_of(change) + TOLERANCE
    is_clear = change.estimate is not None and sign * change.mean > change.estimate.half_width(alpha)
    # A t interval calls four losses among many ties clear, though luck gives that one time in sixteen.
    # It is also too sure when one file has many of the questions.
    clusters = pl.Series("cluster", clusters_of(tasks) or range(tasks.height))
    by_cluster = tasks.group_by(clusters, maintain_order=True).agg(pl.sum("loss"))
    may_be_luck = is_clear and chance_of(by_cluster["loss"].to_list()) >= alpha
    if (ruling.verdict == "pass" and not is_diluted) or (ruling.verdict == "fail" and not may_be_luck):
        return replace(ruling, reason=f"{ruling.reason} {counts}")

    # A build that only drops lines cannot gain on any question, so its losses are not bad luck.
    only_drops = lines_sent <= {"same", "fewer"} and not better
    if is_diluted and ((is_clear and not may_be_luck) or only_drops):
        average = metric.show_change(sign * loss_where_moved, "difference")
        reason = (
            f"{arm} is worse {case.than}: {_levels(metric, change)}. {counts} Where it differs, the average "
            f"change is {average}. {case.allowance}"
        )
        return Ruling("fail", reason, trials_of(worse))
    if ruling.verdict == "inconclusive" and not (is_diluted and 2 * moved <= tasks.height):
        return replace(ruling, reason=f"{ruling.reason} {counts}")
    reason = f"{arm} may be worse {case.than}: {_figures(case, change)}. {counts} That could be chance."
    needs = change.shortfall(abs(change.mean), alpha)
    return Ruling("inconclusive", reason, trials_of(worse), noisy=True, needs=needs)


def _interval(case: Case, change: Change) -> Ruling:
    arm, margin, allowed = case.arm, case.margin_of(change), case.shown_margin
    found, worsening = f"{case.than}: {_figures(case, change)}.", case.sign * change.mean
    if change.estimate is not None:
        half, target = change.estimate.half_width(case.alpha), _worse_target(case, change)
        if worsening + half <= margin + TOLERANCE:
            if worsening + half < -TOLERANCE:
                reason = f"{arm} is better {found}"
            elif worsening <= TOLERANCE:
                reason = f"{arm} {'looks' if half else 'is'} no worse {found}"
            else:
                within = f"{arm} is within the {allowed} of {case.baseline} that the bar allows"
                reason = f"{within} on {case.metric.in_sentence}: {_figures(case, change)}."
            return target or Ruling("pass", reason, case.trials)
        if worsening - half > TOLERANCE:
            doubt = " The interval reaches past that." if worsening <= margin else ""
            return Ruling("fail", f"{arm} is worse {found} {case.allowance}{doubt}", case.trials)
        if target and target.verdict == "fail":
            return target
    reason = f"The runs cannot tell whether {arm} is {f'more than {allowed} ' if margin else ''}worse {found}"
    needs = change.shortfall(max(margin - worsening, worsening), case.alpha)
    return Ruling("inconclusive", reason, case.trials, noisy=True, needs=needs)


def _worse_target(case: Case, overall: Change) -> Ruling | None:
    """Gains elsewhere must not hide a target that is clearly worse by itself."""
    targets = [replace(case, pairs=pairs) for pairs in case.complete.partition_by("target")]
    if len(targets) < 2:
        return None
    changes = [estimate(target.pairs, overall.scale) for target in targets]
    strict, rulings = case.alpha / len(targets), []
    for target, change, p in zip(targets, changes, holm([change.p for change in changes]), strict=True):
        worsening, margin = case.sign * change.mean, target.margin_of(change)
        if change.estimate is None or p is None or p >= case.alpha or worsening <= 0:
            continue
        if worsening + change.estimate.half_width(case.alpha) <= margin + TOLERANCE:
            continue
        reason = (
            f"For {target.pairs['target'][0]} alone, {case.arm} is worse {case.than}: "
            f"{_figures(case, change)}. {case.allowance} Over all targets it is {_figures(case, overall)}."
        )
        if worsening - change.estimate.half_width(strict) > margin + TOLERANCE:
            return Ruling("fail", reason, target.trials)
        needs = change.shortfall(abs(worsening - margin), strict)
        rulings.append(Ruling("inconclusive", reason, target.trials, noisy=True, needs=needs))
    return rulings[0] if rulings else None


def _levels(metric: Metric, change: Change) -> str:
    before, after = change.averages
    return f"{metric.show(after)} against {metric.show(before)}"


def _figures(case: Case, change: Change) -> str:
    """Both arms' averages, and in brackets the change with its interval."""
    metric, levels = case.metric, _levels(case.metric, change)
    scale, middle, low, high, _ = change.comparison(case.alpha)
    shown = metric.show_change(middle, scale)
    if change.method == "exact":
        return f"{levels} ({shown})" if abs(change.mean) > TOLERANCE else levels
    if low is None or high is None:
        return f"{levels} ({shown}, from too few runs for an interval)"
    if scale == "ratio":
        ends = change_span(low, high)
    else:
        ends = f"{metric.show_change(low, scale).removesuffix(' pts')} to {metric.show_change(high, scale)}"
    return f"{levels} ({shown}, {number(100 * (1 - case.alpha))}% interval {ends})"
