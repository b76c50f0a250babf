"""Results and studies for tests of the gate, from lists of values."""

from pathlib import Path

from benchlib.frames import frame_schema
from benchlib.frames.results import Results
from benchlib.gating.verdict import gate
from benchlib.study.schema import Study

CRASHED = "crashed"


def results_of(metric, values, **columns):
    """`values` is {target or "target/task": {arm: [a value, None or CRASHED for each repeat]}}."""
    rows = []
    for place, arms in values.items():
        target, _, task = place.partition("/")
        for arm, runs in arms.items():
            for repeat, value in enumerate(runs, 1):
                crashed = value == CRASHED
                rows.append(
                    {"trial": f"{place}/{arm}/{repeat}", "target": target, "task": task or None, "arm": arm}
                    | {"repeat": repeat, "counted": not crashed, "status": "error" if crashed else "ok"}
                    | {**columns, metric: None if crashed else value}
                )
    return Results(Path(), trials=frame_schema.frame("trials", rows))


def study_of(*bars, **settings):
    named = [{"name": f"bar {number}", **bar} for number, bar in enumerate(bars, 1)]
    return Study.model_validate({"name": "s", "arms": {"baseline": {}, "new": {}}, "bars": named, **settings})


def judged(bar, values, study=None, **columns):
    """The result of one bar."""
    return gate(results_of(bar["metric"], values, **columns), study_of(bar, **study or {})).bars[0]


def arms(baseline, new):
    return {"baseline": baseline, "new": new}
