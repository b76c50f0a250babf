"""How often the gate is wrong, and how many trials `repeats = "auto"` saves.

Seeded simulations of the gate's own rules: durations with log-normal noise on three targets, and an
`interval` bar. A few of them also go through `benchlib.gate` as frames, which must give the same verdict.

    python -m benchmarks.gate_simulation [--simulations 10000]
"""

import argparse
import math
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchlib.frames import frame_schema
from benchlib.frames.metrics import metric_named
from benchlib.frames.results import Results
from benchlib.gating.estimator import estimate
from benchlib.gating.pairs import pair_up
from benchlib.gating.rules import Case, judge
from benchlib.gating.sequential import goes_on
from benchlib.gating.statistics import ALPHA, FIRST_LOOK, sequential_alpha
from benchlib.gating.verdict import gate
from benchlib.study.bars import Bar
from benchlib.study.schema import Arm, Study

NOISE = 0.2
MARGIN = 0.2
SECONDS = {"small": 25.0, "medium": 35.0, "large": 50.0}
BAR = Bar(name="No slower", metric="duration_s", margin=MARGIN)
METRIC = metric_named(BAR.metric)
CHECKED_AS_FRAMES = 20
ARMS = ("baseline", "new")

# By simulation, target, arm and round.
Durations = NDArray[np.float64]


def draw(seed: int, simulations: int, slowdown: float, rounds: int) -> Durations:
    noise = np.random.default_rng(seed).lognormal(0, NOISE, (simulations, len(SECONDS), 2, rounds))
    return noise * np.array(list(SECONDS.values()))[:, None, None] * np.array([1, 1 + slowdown])[:, None]


def trials_of(simulations: Durations, rounds: int) -> pl.DataFrame:
    """The first rounds of every simulation, each of which is a `task`."""
    durations = simulations[..., :rounds]
    task, target, arm, repeat = np.indices(durations.shape).reshape(durations.ndim, -1)
    columns = {
        "task": task.astype(str),
        "target": np.array(list(SECONDS))[target],
        "arm": np.array(ARMS)[arm],
    }
    trials = pl.DataFrame(columns | {"repeat": repeat + 1, "value": durations.ravel()})
    return trials.with_columns(trial=pl.format("{}/{}/{}", "target", "arm", "repeat"))


def cases_of(simulations: Durations, rounds: int, alpha: float = ALPHA) -> list[Case]:
    pairs = pair_up(trials_of(simulations, rounds), METRIC, *ARMS).with_columns(missing=[], refused=[])
    return [Case(BAR, METRIC, "new", "baseline", each, alpha) for each in pairs.partition_by("task")]


def check_as_frames(durations: Durations, rounds: int, verdict: str, max_rounds: int | None) -> None:
    rows = trials_of(durations[None], rounds).with_columns(counted=True, duration_s="value").to_dicts()
    study = Study(name="simulation", arms={"baseline": Arm(), "new": Arm()}, bars=[BAR])
    if max_rounds:
        study.repeats, study.max_repeats = "auto", max_rounds
    if gate(Results(Path(), trials=frame_schema.frame("trials", rows)), study).verdict != verdict:
        sys.exit("benchlib.gate and the rule that is simulated disagree")


def fixed(simulations: Durations, rounds: int, slowdown: float) -> dict[str, float]:
    tally: Counter[str] = Counter()
    for place, case in enumerate(cases_of(simulations, rounds)):
        verdict = judge(case).verdict
        interval = estimate(case.pairs).comparison()
        tally[verdict] += 1
        tally["covered"] += (interval.low or 0) <= 1 + slowdown <= (interval.high or math.inf)
        if place < CHECKED_AS_FRAMES:
            check_as_frames(simulations[place], rounds, verdict, None)
    return {name: tally[name] / len(simulations) for name in ("pass", "fail", "covered")}


def auto(simulations: Durations, max_rounds: int) -> dict[str, float]:
    tally: Counter[str] = Counter()
    alpha = sequential_alpha(max_rounds)
    looks = {rounds: cases_of(simulations, rounds, alpha) for rounds in range(FIRST_LOOK, max_rounds + 1)}
    for place, durations in enumerate(simulations):
        for rounds, cases in looks.items():
            ruling = judge(cases[place])
            if not goes_on([ruling], rounds, max_rounds):
                break
        tally[ruling.verdict] += 1
        tally["rounds"] += rounds
        if place < CHECKED_AS_FRAMES:
            check_as_frames(durations, rounds, ruling.verdict, max_rounds)
    return {name: tally[name] / len(simulations) for name in ("pass", "fail", "rounds")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=10_000)
    parser.add_argument("--max-rounds", type=int, default=10, help="the aims are for 10")
    options = parser.parse_args()
    most = options.max_rounds
    identical, at_margin, slower = (
        draw(seed, options.simulations, slowdown, max(most, 10))
        for seed, slowdown in enumerate((0, MARGIN, 0.3))
    )
    missed = []

    def show(what: str, value: float, low: float = 0, high: float = 1) -> None:
        aim = f"{low:.0%} to {high:.0%}"
        print(f"{what:<58}{value:7.2%}   aim {aim}{'' if low <= value <= high else '   MISSED'}", flush=True)
        missed.append(not low <= value <= high)

    for rounds in range(FIRST_LOOK, 11):
        rates = fixed(identical, rounds, 0)
        show(f"{rounds} repeats: identical builds fail", rates["fail"], high=0.05)
        show(f"{rounds} repeats: the interval covers", rates["covered"], 0.93, 0.97)

    rates = auto(identical, most)
    show("auto: identical builds fail", rates["fail"], high=0.05)
    show(f"auto: identical builds pass (in {rates['rounds']:.2f} rounds)", rates["pass"], low=0.8)
    show("auto: a slowdown equal to the margin passes", auto(at_margin, most)["pass"], high=0.05)
    caught = auto(slower, most)
    show(f"auto: a 30% slowdown fails (in {caught['rounds']:.2f} rounds)", caught["fail"], low=0.95)

    for rounds in range(FIRST_LOOK, slower.shape[-1] + 1):
        if (fails := fixed(slower, rounds, 0.3)["fail"]) >= caught["fail"]:
            break
    show(
        f"auto: trials saved on {rounds} repeats, which fail {fails:.2%}",
        1 - caught["rounds"] / rounds,
        low=0.25,
    )
    sys.exit(any(missed))


if __name__ == "__main__":
    main()
