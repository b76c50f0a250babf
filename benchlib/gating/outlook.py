"""What more money would buy: how many pairs, what they could show, and the command that would decide."""

import math
import shlex
from typing import TYPE_CHECKING, NamedTuple

from benchlib.frames.numbers import dollars
from benchlib.gating.evidence import Evidence
from benchlib.gating.sequential import Look, looks, more_pairs
from benchlib.study.run_folder import Run

if TYPE_CHECKING:
    from benchlib.frames.results import Results


class NextStep(NamedTuple):
    # Beyond those that the run has; with a `draw`, those of a new run.
    pairs: int
    cost_usd: float
    # It resumes the run, so its --max-cost includes what is already spent.
    command: str | None = None
    # Drawn tasks have run out, and repeats would not narrow the interval: a new run must draw this many.
    draw: int | None = None


def outlook(results: "Results", left_usd: float) -> str | None:
    """A few sentences for a run that has `left_usd` to spend. None if no pair's cost is known."""
    evidence = Evidence(results)
    played = evidence.pairs_reached
    if not (played and evidence.trial_cost and evidence.compared_arms):
        return None
    pair_usd = evidence.trial_cost * len(evidence.arms)
    bought = min(evidence.most_pairs, played + int(max(0, left_usd) / pair_usd))
    amount = f"about {bought}" if bought < evidence.most_pairs else f"all {bought}"
    said = f"So far a pair costs about {dollars(pair_usd)}, so the budget buys {amount}."
    seen = looks(evidence, evidence.compared_arms[-1]).values()
    if shown := ", ".join(filter(None, (_least_shown(look, bought, len(evidence.tasks)) for look in seen))):
        said += f" They can show a change of roughly {shown}."
    return said


def to_decide(results: "Results") -> NextStep | None:
    """None if the result is decided, or if neither `max_repeats` rounds nor the histories have enough."""
    evidence, run = Evidence(results), results.run
    if not (run and run.manifest.command and evidence.tasks and evidence.compared_arms) or evidence.replayed:
        return None
    seen = [looks(evidence, arm) for arm in evidence.compared_arms]
    more, pair_usd = max(map(more_pairs, seen)), (evidence.trial_cost or 0) * len(evidence.arms)
    if not 0 < more < math.inf:
        return None
    sampled = [look.pairs for its in seen for look in its.values() if look.is_of_tasks]
    needed = int(max(sampled, default=evidence.pairs_reached) + more)
    if sampled and needed > len(evidence.tasks):
        count = _count_for(run, needed - len(evidence.tasks))
        return NextStep(needed, needed * pair_usd, draw=count) if count else None
    rounds, cost = needed / len(evidence.tasks), more * pair_usd
    if rounds > max(run.study.max_repeats, run.manifest.rounds):
        return None
    words = shlex.split(run.manifest.command)
    if words[2] == "study.toml":
        words[2] = str(run.folder / words[2])
    options: dict[str, object] = {"--out": run.folder}
    if cost:
        options["--max-cost"] = math.ceil(float(results.trials["cost_usd"].sum()) + cost)
    if rounds > run.manifest.rounds:
        options["--repeats"] = math.ceil(rounds)
    for option, value in options.items():
        place = words.index(option) if option in words else len(words)
        words[place : place + 2] = option, str(value)
    return NextStep(int(more), cost, shlex.join(words))


def _count_for(run: Run, more_tasks: int) -> int | None:
    """The count for each target that would draw them. One that gave less than its count has no more."""
    counts = [
        target.mining.count
        for name, target in run.study.targets.items()
        if isinstance(target.questions, str) and len(run.questions(name)) >= target.mining.count
    ]
    return max(counts) + math.ceil(more_tasks / len(counts)) if counts else None


def _least_shown(look: Look, pairs: int, tasks: int) -> str | None:
    if look.change.estimate is None or look.change.scale != look.metric.scale:
        return None
    growth = (min(pairs, tasks) if look.is_of_tasks else pairs) / look.pairs
    least = look.change.estimate.grown(growth).resolution(look.alpha)
    if look.change.scale == "ratio":
        return f"{math.expm1(min(least, 10)):,.0%} in {look.metric.in_sentence}"
    return f"{min(least, 1) * 100:.0f} points in {look.metric.in_sentence}"
