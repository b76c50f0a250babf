"""Faults in a build's responses: wrong source, errors and empty answers.

Each is quick and small, so on time and size it looks like a gain. Builds are compared on the same calls
wherever the run has them: its own under replay, and with agents the replays of their queries.
"""

from dataclasses import dataclass, replace

import polars as pl

from benchlib.frames.metrics import metric_named
from benchlib.frames.numbers import percent, plural
from benchlib.gating.checks.arms import BLANK, PLACES, SOURCE, TEXT, ArmPair
from benchlib.gating.estimator import estimate
from benchlib.gating.pairs import GAIN, LABEL, TASK, complete, pair_up
from benchlib.gating.rules import Ruling, chance_of, listing
from benchlib.gating.statistics import TOLERANCE
from benchlib.matching.readings import Reading

# Two-sided. Strict, because three checks and the bars must together fail equal builds under 5% of the time.
_ALPHA = 0.01
# An excess that luck gives more often than this (two-sided) does not hold a build back.
_ORDINARY_LUCK = 0.5
# This share of wrong lines fails a build, beyond twice the share that its baseline has.
_MAX_WRONG_SHARE = 0.01
# With agents and no replay, a rise this large in the share of faulty calls is too large to pass as noise.
_SUSPICIOUS_RISE = 0.25
# A few responses show how a build numbers its lines.
_SAMPLED_TRIALS = 5


@dataclass(frozen=True)
class _Fault:
    # A column of the calls, and how it reads after "3 of 40 calls".
    column: str
    wording: str
    # If the baseline never has the fault, this many mined questions that have it are no longer luck.
    decisive: int


_FAILED = _Fault("is_error", "failed", decisive=1)
_WRONG = _Fault("is_wrong", "returned wrong source", decisive=1)
_EMPTY = _Fault("is_empty", "came back empty", decisive=4)
_PARTIAL = _Fault("is_partial", "gave places with next to no source, or source with no path", decisive=4)


def source_is_real(pair: ArmPair) -> Ruling | None:
    own = pair.calls_of(pair.arm)
    if not own["wrong_lines"].count():
        return None
    if pair.are_builds and (shifted := _shifted(pair)):
        return shifted
    wrong = pair.evidence.results.wrong_source.join(own, on=["trial", "call_id"], how="semi")
    lines = int(wrong["lines"].sum())
    compared = _compare(pair, _WRONG) if pair.are_builds else None
    if wrong.is_empty():
        is_clean = compared is None or compared.verdict == "pass"
        return Ruling("pass", f"{pair.arm} sent no wrong source.") if is_clean else compared

    shown = pair.evidence.results.shown(wrong)
    first = (shown if shown.height else wrong).sort(-pl.col("lines"), maintain_order=True).row(0, named=True)
    place = first["path"] + (f":{first['line']}" if first["line"] else "")
    kinds = wrong["kind"].replace({"empty": "empty code fences"}).unique(maintain_order=True).to_list()
    reason = (
        f"{pair.arm} sent {plural(lines, 'line')} of source that the tree does not have there "
        f"({', '.join(kinds)}), in {wrong.n_unique(['trial', 'call_id']):,} of {plural(own.height, 'call')}. "
        f"One is {place}, in {first['trial']}."
    )
    example = f"{place}\n  sent: {first['sent']}\n  real: {first['real'] or '(no such line)'}"
    trials = wrong["trial"].unique(maintain_order=True).to_list()
    usual = _wrong_share(pair, pair.baseline) if pair.are_builds else 0
    if _wrong_share(pair, pair.arm) > _MAX_WRONG_SHARE + min(2 * usual, (1 + usual) / 2):
        return Ruling("fail", reason, trials, example=example)
    if usual > _MAX_WRONG_SHARE:
        # It may mark its matches, say. Then each further response would count against a better build.
        return Ruling("pass", f"{pair.baseline} sends as much wrong source.", caveat=reason)
    if compared and compared.verdict != "pass":
        return replace(compared, reason=f"{reason} {compared.reason}", trials=trials, example=example)
    return Ruling(
        "pass",
        f"Under {percent(_MAX_WRONG_SHARE, 0)} of the source is wrong, indentation aside.",
        caveat=reason,
    )


def _wrong_share(pair: ArmPair, arm: str) -> float:
    """A search may trim each line by design, so that is a fault only where the baseline does not."""
    calls = pair.calls_of(arm)
    wrong = pair.evidence.results.wrong_source.join(calls, on=["trial", "call_id"], how="semi")
    lines = int(wrong.filter(pl.col("kind") != "lost indentation")["lines"].sum())
    # A line with a wrong number or path is delivered too, and one with wrong text is not.
    unmatched = int(wrong.filter(pl.col("kind").is_in(["wrong text", "empty"]))["lines"].sum())
    return lines and min(1, lines / max(1, int(calls["delivered_lines"].sum()) + unmatched))


def _shifted(pair: ArmPair) -> Ruling | None:
    """A server may count from 0 or send context. In a new build alone, either means that numbers slipped."""
    new, old = (pair.calls_of(arm).filter(holds=SOURCE) for arm in (pair.arm, pair.baseline))
    if not set(new["tool"]) <= set(old["tool"]):
        return None
    after, before = _first_readings(pair, new), _first_readings(pair, old)
    if after and all(each.from_zero for each in after) and not any(each.from_zero for each in before):
        fault = f"it counts from 0, and {pair.baseline} counts from 1"
    elif (
        after
        and all(each.starts_early for each in after)
        and not any(each.starts_early for each in before)
        and new["delivered_lines"].sum() == old["delivered_lines"].sum()
    ):
        fault = f"its source begins above the lines that it gives, and that of {pair.baseline} does not"
    else:
        return None
    reason = f"{pair.arm} sent wrong line numbers: {fault}."
    return Ruling("fail", reason, new["trial"][:1].to_list(), example=pair.example(new))


def _first_readings(pair: ArmPair, calls: pl.DataFrame) -> list[Reading]:
    trials = calls["trial"].unique(maintain_order=True)[:_SAMPLED_TRIALS]
    made = (call for trial in trials for call in pair.evidence.results.timeline(trial).calls)
    return [call.reading for call in made if call.server and call.reading and call.reading.spans]


def no_more_fail(pair: ArmPair) -> Ruling | None:
    if pair.are_builds and pair.evidence.replayed and (crashed := _crashes(pair)).height:
        trials = crashed["trial"].to_list()
        reason = f"{pair.arm} crashed or did not answer, where {pair.baseline} answered: {listing(trials)}."
        return Ruling("fail", reason, trials, example=crashed["reason"][0])
    return _compare(pair, _FAILED) if pair.are_builds else None


def no_more_are_empty(pair: ArmPair) -> Ruling | None:
    return _compare(pair, _EMPTY) if pair.are_builds else None


def no_more_are_partial(pair: ArmPair) -> Ruling | None:
    """Recall hides both faults: benchlib reads the places itself, and recognises source without its path."""
    is_relevant = pair.are_builds and pair.evidence.replayed and pair.sends_source
    if is_relevant and pair.calls_of(pair.arm)["is_partial"].any():
        return _compare(pair, _PARTIAL)
    return None


def _crashes(pair: ArmPair) -> pl.DataFrame:
    """Those of the arm's planned trials that ended in an error, for which the baseline has a result."""
    slot = ["target", "task", "repeat"]
    counted = pair.trials.filter("counted")
    return (
        pair.trials.filter(arm=pair.arm, status="error")
        .join(counted.filter(arm=pair.arm), on=slot, how="anti", maintain_order="left")
        .join(counted.filter(arm=pair.baseline), on=slot, how="semi", maintain_order="left")
    )


def _compare(pair: ArmPair, fault: _Fault) -> Ruling | None:
    calls = _with_faults(pair, pair.calls)
    new, old = calls.filter(arm=pair.arm), calls.filter(arm=pair.baseline)
    if new.is_empty() and old.is_empty():
        return None
    faulty = new.filter(fault.column)
    counts = (
        f"{faulty.height:,} of {plural(new.height, 'call')} to {pair.arm} {fault.wording}, "
        f"against {old[fault.column].sum():,} of {old.height:,} to {pair.baseline}."
    )
    if pair.evidence.replayed:
        paired = _pairs(pair, calls, pl.sum(fault.column), pair.evidence.planned_tasks)
        # A written question whose repeats agree, so that any difference is the build's.
        agree = (pl.col(side).list.n_unique() == 1 for side in ("baseline_values", "values"))
        is_exact = pl.all_horizontal(~pl.col("mined"), *agree)
        ruling = _judge_paired(paired, fault.decisive, old[fault.column].any(), is_exact)
        if ruling.trials:
            counts += f" {pair.arm} does worse on {listing(ruling.trials)}."
            faulty = faulty.filter(LABEL.is_in(list(ruling.trials)))
    else:
        ruling = _judge_agents(pair, calls, fault)
    reason = f"{counts} {ruling.reason}".strip()
    if ruling.verdict == "pass":
        is_clean = faulty.is_empty()
        clean = f"No call to {pair.arm} {fault.wording}."
        return Ruling("pass", clean if is_clean else reason, caveat=None if is_clean else reason)
    trials = faulty["trial"].unique(maintain_order=True).to_list()
    return replace(ruling, reason=reason, trials=trials, example=pair.example(faulty))


def _with_faults(pair: ArmPair, calls: pl.DataFrame) -> pl.DataFrame:
    """A response is empty if it lacks what the baseline's tool can give: source, or else places, or text."""
    best = dict(pair.calls_of(pair.baseline).group_by("tool").agg(pl.max("holds")).iter_rows())
    best = {tool: most if tool in pair.sends_source else min(most, PLACES) for tool, most in best.items()}
    of_another_tool = (
        PLACES if max(best.values(), default=BLANK) >= PLACES and pair.evidence.replayed else TEXT
    )
    usual = pl.col("tool").replace_strict(best, default=of_another_tool, return_dtype=pl.Int32)
    is_wrong = pl.col("wrong_lines").fill_null(0) > 0
    is_empty = (pl.col("holds") < usual) & ~pl.col("is_error") & ~is_wrong
    return calls.with_columns(is_wrong=is_wrong, is_empty=is_empty)


def _pairs(
    pair: ArmPair, calls: pl.DataFrame, of_trial: pl.Expr, tasks: pl.DataFrame | None = None
) -> pl.DataFrame:
    """The complete pairs of a figure of each trial's calls."""
    by_trial = calls.group_by(*TASK, "arm", "trial", maintain_order=True).agg(value=of_trial)
    return complete(pair_up(by_trial, metric_named("faults"), pair.baseline, pair.arm, tasks))


def _judge_paired(paired: pl.DataFrame, decisive: int, baseline_has_it: bool, is_exact: pl.Expr) -> Ruling:
    """From the counts of faulty calls. The ruling's `trials` are the labels of the pairs that got worse."""
    changes, worse = paired.select(GAIN).to_series().to_list(), paired.filter(GAIN > 0)
    labels = worse.select(LABEL).to_series().to_list()
    if worse.filter(is_exact).height or (worse.height >= decisive and not baseline_has_it):
        return Ruling("fail", "", labels)
    if sum(changes) <= TOLERANCE:
        return Ruling("pass", "")
    chance = chance_of(changes)
    if chance < _ALPHA:
        return Ruling("fail", "", labels)
    if chance <= _ORDINARY_LUCK or min(changes) >= 0:
        return Ruling("inconclusive", "That is too few to rule out chance.", labels, noisy=True)
    return Ruling("pass", "That could easily be chance.")


def _judge_agents(pair: ArmPair, calls: pl.DataFrame, fault: _Fault) -> Ruling:
    """Agents make different calls in each trial, and some are the agent's own mistakes."""
    replays = _with_faults(pair, pair.replays)
    # Each trial's calls, made again on both builds, are one pair.
    paired = _pairs(pair, replays.with_columns(target=pl.lit(""), task="trial"), pl.sum(fault.column))
    # A call that is faulty on both builds is the agent's mistake, and says nothing about either.
    faulty_on_both = replays.group_by("trial", "call_id").agg(pl.col(fault.column).all()).filter(fault.column)
    own = calls.join(faulty_on_both, on=["trial", "call_id"], how="anti")
    baseline_has_it = own.filter(arm=pair.baseline)[fault.column].any() or any(
        replays.join(faulty_on_both, on=["trial", "call_id"], how="anti").filter(arm=pair.baseline)[
            fault.column
        ]
    )
    same_calls = _judge_paired(paired, max(2, fault.decisive), baseline_has_it, is_exact=pl.lit(False))
    if same_calls.verdict != "pass":
        worse = f"{len(same_calls.trials):,} of {plural(paired.height, 'trial')}"
        reason = f"Replayed on both builds, the calls of {worse} do worse on {pair.arm}. {same_calls.reason}"
        same_calls = replace(same_calls, reason=reason.strip())

    shares = _pairs(pair, own, pl.mean(fault.column))
    if same_calls.verdict == "fail" or shares.is_empty():
        return same_calls
    change = estimate(shares)
    if change.mean > 0 and change.estimate and change.estimate.p < _ALPHA:
        return Ruling("fail", "That is more than noise explains.")
    unexplained = own.filter(fault.column, arm=pair.arm).join(replays, on=["trial", "call_id"], how="anti")
    if change.mean >= _SUSPICIOUS_RISE and unexplained.height:
        return Ruling("inconclusive", "The trials are too few to rule out chance.", noisy=True)
    return same_calls
