"""What more money would buy: how many pairs, what they could show, and the command that would decide."""

import math
import shlex
from typing import TYPE_CHECKING, NamedTuple

from benchlib.frames.numbers import dollars
from benchlib.gating.evidence import Evidence
from benchlib.gating.sequential import Look, looks, more_pairs

if TYPE_CHECKING:
    from benchlib.frames.results import Results


class NextStep(NamedTuple):
    # Beyond those that the run has.
    pairs: int
    cost_usd: float
    # It resumes the run, so its --max-cost includes what is already spent.
    command: str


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
    if shown := ", ".join(filter(None, (_least_shown(look, bought / played) for look in seen))):
        said += f" They can show a change of roughly {shown}."
    return said


def to_decide(results: "Results") -> NextStep | None:
    """None if the result is decided, or if the study's tasks could not decide it in `max_repeats` rounds."""
    evidence, run = Evidence(results), results.run
    if not (run and run.manifest.command and evidence.tasks and evidence.compared_arms) or evidence.replayed:
        return None
    more = max(more_pairs(looks(evidence, arm)) for arm in evidence.compared_arms)
    rounds = (evidence.pairs_reached + more) / len(evidence.tasks)
    if not (more and evidence.trial_cost) or rounds > max(run.study.max_repeats, run.manifest.rounds):
        return None
    cost = more * evidence.trial_cost * len(evidence.arms)
    words = shlex.split(run.manifest.command)
    if words[2] == "study.toml":
        words[2] = str(run.folder / words[2])
    options = {"--out": run.folder, "--max-cost": math.ceil(results.trials["cost_usd"].sum() + cost)}
    if rounds > run.manifest.rounds:
        options["--repeats"] = math.ceil(rounds)
    for option, value in options.items():
        place = words.index(option) if option in words else len(words)
        words[place : place + 2] = option, str(value)
    return NextStep(int(more), cost, shlex.join(words))


def _least_shown(look: Look, growth: float) -> str | None:
    if look.change.estimate is None or look.change.scale != look.metric.scale:
        return None
    least = look.change.estimate.grown(growth).resolution(look.alpha)
    if look.change.scale == "ratio":
        return f"{math.expm1(min(least, 10)):,.0%} in {look.metric.in_sentence}"
    return f"{min(least, 1) * 100:.0f} points in {look.metric.in_sentence}"
