"""How often `until_decided` calls equal arms different, and how many pairs it needs to show a real change.

    python -m benchmarks.stopping_simulation [--runs N] [--most-pairs N]

data/searches-model.csv has a model's trials with no server and with codegraph. Each simulated pair is one of
its tasks, with the arms swapped at random, so the arms are equal and the spread is real. It has no dollars or
seconds: characters read stand for cost, less the server's average excess, and rounds of calls for time.
"""

import argparse
import math
import random
from statistics import mean

import polars as pl

from benchlib.frames.metrics import metric_named
from benchlib.gating.estimator import Change
from benchlib.gating.pairs import pair_up
from benchlib.gating.sequential import COST, PAIRS_TO_DIFFER, TIME, Look, is_decided
from benchlib.gating.statistics import ALPHA, PAIRS_PER_LOOK, sampled_change, until_decided_alpha, upper_bound
from benchlib.system.resources import find

QUALITY = "recall"


def real_pairs() -> list[dict[str, tuple[float, float]]]:
    trials = pl.read_csv(find("data/searches-model.csv")).rename({"response_chars": "chars"})
    served = trials.filter(arm="with codegraph-1.6.1")
    both = trials.filter(arm="grep alone").join(served, "question", maintain_order="left")
    excess = math.exp(both.select((pl.col("chars_right") / pl.col("chars")).log().mean()).item())
    return [
        {
            QUALITY: (row["recall"], row["recall_right"]),
            COST: (row["chars"], row["chars_right"] / excess),
            TIME: (row["rounds"] + 1, row["rounds_right"] + 1),
        }
        for row in both.iter_rows(named=True)
    ]


def drawn(real, count, chance, cheaper=0.0, lost=0.0, lessened=0.0) -> dict[str, list[tuple[float, float]]]:
    """The new arm is `cheaper`. The baseline has `lost` a share of the tasks, or is `lessened` on all."""
    pairs = {QUALITY: [], COST: [], TIME: []}
    for _ in range(count):
        pair, way, kept = (
            chance.choice(real),
            chance.choice([1, -1]),
            (chance.random() >= lost) * (1 - lessened),
        )
        for name, factors in ((QUALITY, (kept, 1)), (COST, (1, 1 - cheaper)), (TIME, (1, 1))):
            baseline, new = pair[name][::way]
            pairs[name].append((baseline * factors[0], new * factors[1]))
    return pairs


def look_at(name: str, pairs: list[tuple[float, float]], alpha: float) -> Look:
    """`Look.at` without its frames, which would take a hundred times as long."""
    metric = metric_named(name)
    is_ratio = metric.scale == "ratio"
    changes = [math.log(new / baseline) if is_ratio else new - baseline for baseline, new in pairs]
    noise = sampled_change([changes], unit=0 if is_ratio else 1)
    change = Change(metric.scale, "sampled questions", 0, noise.mean, noise, len(pairs), 1, not is_ratio)
    return Look(metric, change, len(pairs), alpha)


def check_look(name: str, pairs: list[tuple[float, float]]) -> None:
    rows = [
        ("app", str(task), arm, f"{task}/{arm}", float(value))
        for task, pair in enumerate(pairs)
        for arm, value in zip(("baseline", "new"), pair, strict=True)
    ]
    trials = pl.DataFrame(rows, ["target", "task", "arm", "trial", "value"], orient="row")
    frame = pair_up(trials, metric_named(name), "baseline", "new").with_columns(mined=True)
    whole, quick = Look.at(frame, metric_named(name), ALPHA), look_at(name, pairs, ALPHA)
    assert math.isclose(whole.change.p, quick.change.p), (whole, quick)


def played(pairs: dict[str, list[tuple[float, float]]]) -> list[dict[str, Look]]:
    """Every look, up to the one at which the run stops. The budget might have ended it at any of them."""
    most, history = len(pairs[COST]), []
    alpha = until_decided_alpha(most)
    for size in range(PAIRS_PER_LOOK, most + 1, PAIRS_PER_LOOK):
        history.append({name: look_at(name, each[:size], alpha) for name, each in pairs.items()})
        if size >= PAIRS_TO_DIFFER and is_decided(history[-1]):
            break
    return history


def by_share(sizes: list[float], share: float) -> str:
    size = sorted(sizes)[int(share * (len(sizes) - 1))]
    return "never" if math.isinf(size) else f"{size:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--most-pairs", type=int, default=200)
    options = parser.parse_args()
    real, chance = real_pairs(), random.Random(0)
    for name, pairs in drawn(real, 40, chance).items():
        check_look(name, pairs)

    def simulated(runs: int, **planted: float) -> list[list[dict[str, Look]]]:
        return [played(drawn(real, options.most_pairs, chance, **planted)) for _ in range(runs)]

    equal, looks = simulated(options.runs), options.most_pairs // PAIRS_PER_LOOK
    ends = {
        "at any look": equal,
        "in the report of a run with a random budget": [
            run[: chance.randint(1, looks)][-1:] for run in equal
        ],
    }
    for when, runs in ends.items():
        wrong = sum(
            any(look.standing in ("better", "worse") for seen in run for look in seen.values())
            for run in runs
        )
        share, bound = wrong / len(runs), upper_bound(wrong, len(runs))
        print(f"Equal arms, {len(runs)} runs: called different {when}: {share:.1%} (at most {bound:.1%})")
    ten_points = 0.1 / mean(value for pair in real for value in pair[QUALITY])
    for title, name, planted in (
        ("20% cheaper", COST, {"cheaper": 0.2}),
        ("10 points of recall, a little on every task", QUALITY, {"lessened": ten_points}),
        ("10 points of recall, all on one task in nine", QUALITY, {"lost": ten_points}),
    ):
        runs = simulated(options.runs // 4, **planted)
        runs = [run[PAIRS_TO_DIFFER // PAIRS_PER_LOOK - 1 :] for run in runs]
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
