"""How often `ab`'s default bars fail equally good builds, and how small a loss they catch.

    benchlib ab REPO... --server codegraph@1.4.1 --base 1.6.1 --out RUN
    python -m benchmarks.gate_resampling RUN [--count 200] [--simulations 2000]

It draws questions from the run, each with the real recall and response size of both builds. Swapping the two
builds' results at random makes builds that differ as much as the real ones, but are equally good. Favouring
one side makes a loss of a known size.
"""

import argparse
import random
import sys
from collections import Counter
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

import polars as pl

import benchlib
from benchlib.commands.ab import DEFAULT_COUNT
from benchlib.frames.metrics import metric_named
from benchlib.gating.evidence import Evidence
from benchlib.gating.pairs import GAIN, MEANS, complete, pairs_of
from benchlib.gating.rules import Case, judge
from benchlib.gating.verdict import verdict_of
from benchlib.study.bars import Bar, history_bars

BARS = [Bar(**bar) for bar in history_bars()]
MAX_FALSE_FAILS = 0.05
POWER = 0.8


class Question(NamedTuple):
    """One row of the real pairs, and the real builds' results that the two simulated builds get."""

    row: int
    file: tuple[str, str]
    # In recall.
    gain: float
    is_swapped: bool = False
    is_moved: bool = True


# Makes one simulated pair of builds from the drawn questions.
Scenario = Callable[[list[Question], random.Random], list[Question]]


def swapped(question: Question) -> Question:
    return question._replace(is_swapped=True)


def simulated(real: pl.DataFrame, questions: list[Question]) -> pl.DataFrame:
    rows, _, _, is_swapped, is_moved = (pl.Series(column) for column in zip(*questions, strict=True))
    old, new = pl.col("baseline_values"), pl.col("values")
    sides = real[rows].with_columns(
        baseline_values=pl.when(is_swapped).then(new).otherwise(old),
        values=pl.when(is_moved & ~is_swapped).then(new).otherwise(old),
    )
    return sides.with_columns(MEANS, missing=[], refused=[], lines_sent=None)


def reshuffled(share: float, losing: float = 0.5) -> Scenario:
    """The change touches this `share` of the questions, and each of those loses with the chance `losing`."""

    def change(question: Question, draw: random.Random) -> Question:
        if draw.random() >= share:
            return question._replace(is_moved=False)
        is_loss = question.gain < 0 if question.gain else draw.random() < 0.5
        return question if is_loss == (draw.random() < losing) else swapped(question)

    return lambda questions, draw: [change(question, draw) for question in questions]


def reshuffled_by_file(questions: list[Question], draw: random.Random) -> list[Question]:
    """All questions about one file are swapped together."""
    files = dict.fromkeys(question.file for question in questions)
    swaps = {file: draw.random() < 0.5 for file in files}
    return [swapped(each) if swaps[each.file] else each for each in questions]


def rates(real: list[pl.DataFrame], scenario: Scenario, count: int, simulations: int) -> dict[str, float]:
    """`real` has the pairs of each bar. The first is recall."""
    draw, verdicts = random.Random(0), Counter[str]()
    rows = real[0].select("target", "file", GAIN).iter_rows()
    asked = [Question(row, (target, file), gain) for row, (target, file, gain) in enumerate(rows)]
    for _ in range(simulations):
        questions = scenario(draw.choices(asked, k=count), draw)
        rulings = (
            judge(Case(bar, metric_named(bar.metric), "new", "baseline", simulated(pairs, questions)))
            for bar, pairs in zip(BARS, real, strict=True)
        )
        verdicts[verdict_of([(ruling.verdict, False) for ruling in rulings])] += 1
    return {verdict: verdicts[verdict] / simulations for verdict in ("pass", "inconclusive", "fail")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--count", type=int, default=DEFAULT_COUNT)
    parser.add_argument("--simulations", type=int, default=2000)
    options = parser.parse_args()
    evidence = Evidence(benchlib.load(options.run))
    arm = evidence.compared_arms[-1]
    real = [complete(pairs_of(evidence, metric_named(bar.metric), arm)) for bar in BARS]
    spread = fmean(real[0].select(GAIN.abs()).to_series())
    print(f"{real[0].height} questions, on which recall differs by {spread:.3f} on average")

    def show(what: str, scenario: Scenario, simulations: int) -> dict[str, float]:
        found = rates(real, scenario, options.count, simulations)
        print(f"{what:<58}" + "".join(f"{rate:7.1%} {name}" for name, rate in found.items()), flush=True)
        return found

    equal = {
        f"equally good, {share:.0%} of questions touched": reshuffled(share) for share in (1, 0.3, 0.1, 0.02)
    }
    equal["equally good, whole files swapped"] = reshuffled_by_file
    false_fails = [show(what, scenario, options.simulations)["fail"] for what, scenario in equal.items()]

    losses: dict[str, Callable[[float], Scenario]] = {
        "among gains and losses": lambda loss: reshuffled(1, 0.5 + loss / spread / 2),
        "with no gain elsewhere": lambda loss: reshuffled(loss / spread, 1),
    }
    for what, scenario_of in losses.items():
        for loss in (step / 100 for step in range(1, int(100 * spread) + 1)):
            if (
                show(f"a loss of {loss:.2f} {what}", scenario_of(loss), options.simulations // 5)["fail"]
                >= POWER
            ):
                break
    sys.exit(max(false_fails) > MAX_FALSE_FAILS)


if __name__ == "__main__":
    main()
