"""How often `until_decided` calls equal arms different, and how many pairs it needs to show a real change.

    python -m benchmarks.stopping_simulation TRIALS.csv [--runs N] [--most-pairs N]

The table has a model's trials with no server and with codegraph. Each simulated pair is one of its tasks,
with the arms swapped at random, so the arms are equal and the spread is real. The table has no dollars or
seconds: characters read stand for cost, less the server's average excess, and rounds of calls for time.
"""

import argparse
import math
import random
from statistics import mean

import polars as pl

from benchlib.frames.metrics import metric_named
from benchlib.gating.pairs import pair_up
from benchlib.gating.sequential import COST, PAIRS_TO_DIFFER, TIME, Look, more_pairs
from benchlib.gating.statistics import PAIRS_PER_LOOK, until_decided_alpha, upper_bound

QUALITY = "recall"


def real_pairs(path: str) -> list[dict[str, tuple[float, float]]]:
    trials = pl.read_csv(path)
    both = trials.filter(arm="none").join(trials.filter(pl.col("arm").str.starts_with("codegraph")), "task")
    excess = math.exp(both.select((pl.col("chars_right") / pl.col("chars")).log().mean()).item())
    return [
        {
            QUALITY: (row["recall"], row["recall_right"]),
            COST: (row["chars"], row["chars_right"] / excess),
            TIME: (row["rounds"] + 1, row["rounds_right"] + 1),
        }
        for row in both.iter_rows(named=True)
    ]


def drawn(real, count, chance, cheaper=0.0, lost=0.0, lessened=0.0) -> dict[str, pl.DataFrame]:
    """The new arm is `cheaper`. The baseline has `lost` a share of the tasks, or is `lessened` on all."""
    rows = []
    for task in range(count):
        pair, way = chance.choice(real), chance.choice([1, -1])
        factors = {
            QUALITY: ((chance.random() >= lost) * (1 - lessened), 1),
            COST: (1, 1 - cheaper),
            TIME: (1, 1),
        }
        for name, values in pair.items():
            for arm, value, factor in zip(("baseline", "new"), values[::way], factors[name], strict=True):
                rows.append((name, "app", str(task), arm, f"{task}/{arm}", float(value * factor)))
    trials = pl.DataFrame(rows, ["name", "target", "task", "arm", "trial", "value"], orient="row")
    return {
        name: pair_up(trials.filter(name=name), metric_named(name), "baseline", "new").with_columns(
            mined=True
        )
        for name in (QUALITY, COST, TIME)
    }


def played(pairs: dict[str, pl.DataFrame]) -> list[dict[str, Look]]:
    """Every look, up to the one at which the run stops. The budget might have ended it at any of them."""
    most, history = pairs[COST].height, []
    for size in range(PAIRS_PER_LOOK, most + 1, PAIRS_PER_LOOK):
        alpha = until_decided_alpha(most)
        history.append(
            {name: Look.at(each.head(size), metric_named(name), alpha) for name, each in pairs.items()}
        )
        if size >= PAIRS_TO_DIFFER and not more_pairs(history[-1]):
            break
    return history


def by_share(sizes: list[float], share: float) -> str:
    size = sorted(sizes)[int(share * (len(sizes) - 1))]
    return "never" if math.isinf(size) else f"{size:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--most-pairs", type=int, default=200)
    options = parser.parse_args()
    real, chance = real_pairs(options.trials), random.Random(0)

    def simulated(runs: int, **planted: float) -> list[list[dict[str, Look]]]:
        return [played(drawn(real, options.most_pairs, chance, **planted)) for _ in range(runs)]

    equal = simulated(options.runs)
    wrong = sum(
        any(look.standing in ("better", "worse") for seen in run for look in seen.values()) for run in equal
    )
    print(
        f"Equal arms, {len(equal)} runs: some figure differs at some look in {wrong / len(equal):.1%} "
        f"(at most {upper_bound(wrong, len(equal)):.1%}); "
        f"half stop by {by_share([run[-1][COST].pairs for run in equal], 0.5)} pairs",
        flush=True,
    )
    ten_points = 0.1 / mean(value for pair in real for value in pair[QUALITY])
    for title, name, planted in (
        ("20% cheaper", COST, {"cheaper": 0.2}),
        ("10 points of recall, a little on every task", QUALITY, {"lessened": ten_points}),
        ("10 points of recall, all on one task in nine", QUALITY, {"lost": ten_points}),
    ):
        runs = simulated(options.runs // 4, **planted)
        shown = [
            next((seen[name].pairs for seen in run if seen[name].standing == "better"), math.inf)
            for run in runs
        ]
        alike = mean(run[-1][name].standing == "alike" for run in runs)
        print(
            f"{title}, {len(runs)} runs: shown in half by {by_share(shown, 0.5)} pairs, in four fifths by "
            f"{by_share(shown, 0.8)}, and in {mean(map(math.isfinite, shown)):.0%} by the end; "
            f"wrongly called alike in {alike:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
