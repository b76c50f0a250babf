"""The results of a run, from its records and transcripts."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from math import ceil
from typing import Any

from benchlib.frames import assembly
from benchlib.frames.expected import Marker
from benchlib.frames.grades import add_grades, failures_frame
from benchlib.frames.results import Results
from benchlib.frames.rows import Row, Rows, server_rows
from benchlib.frames.trial_problems import other_models, suspected_breaches
from benchlib.frames.verification import UsersTree
from benchlib.logs.answers import answers_in, tally
from benchlib.logs.prices import Prices, load_prices
from benchlib.logs.timeline import Timeline, trial_timeline
from benchlib.logs.window import window_columns
from benchlib.study.languages import source_counts
from benchlib.study.questions import Task
from benchlib.study.records import COUNTED_STATUSES, IndexRecord, TourRecord, TrialRecord
from benchlib.study.run_folder import TRANSCRIPT, Run
from benchlib.system.errors import BenchlibError

# What the runner knew, which no transcript can say better.
_RECORDED = (
    "target", "task", "arm", "repeat", "attempt", "retry_of", "status", "reason", "runner",
    "started_at", "duration_s", "waited_s", "notional_cost",
)  # fmt: skip


def load_run(
    run: Run,
    targets: Collection[str] | None = None,
    trials: Collection[str] | None = None,
    answer: Sequence[str] = (),
    generated: Sequence[str] = (),
    tree: str | os.PathLike[str] | None = None,
) -> Results:
    """All of a run, or only some `targets` or `trials`, for which it reads no other trial's files.

    `answer` and `generated` replace the study's globs. With `trials`, `counted` chooses among those alone.
    `tree` is the folder of source against which to verify trials that the run did not verify.
    """
    rows, prices = Rows(), load_prices(run.folder)
    records = _records(run, targets, trials, rows)
    counted = {record.slot: record.trial for record in records if record.status in COUNTED_STATUSES}
    tasks = cache(lambda target: {task.id: task for task in run.tasks(target)})
    file_lines = lru_cache(maxsize=1)(run.file_lines)
    if tree is not None and len({record.target for record in records}) > 1:
        raise BenchlibError(f"{run.folder} has several targets, so one tree cannot verify it")
    users_tree = None if tree is None else UsersTree(tree)
    marker = Marker(run, users_tree.blanks if users_tree else None)
    for record in records:
        timeline = trial_timeline(run, record)
        if users_tree:
            users_tree.verify(timeline)
        row = _add_trial(rows, run, record, timeline, prices)
        row["counted"] = counted.get(record.slot) == record.trial
        target, arm = run.study.targets.get(record.target), run.study.arms.get(record.arm)
        task = (tasks(record.target).get(record.task) if target else None) or Task(record.task, ())
        was_served = any(call.server and not call.is_error for call in timeline.calls)
        if "calls" in row and (was_served or (arm and arm.has_server)):
            globs = (answer or task.answer, generated or (target.generated if target else ()))
            rows.add_envelope(row, timeline, file_lines(record.target), *globs)
            if not record.is_replay:
                rows.add_steps(row, timeline, file_lines(record.target))
        if not record.is_replay:
            _add_answers(rows, run, record, task, timeline, row)
        for warning in () if run.manifest.imported else other_models(record, timeline, prices):
            rows.problem(_transcript(run, record), warning)
        figures, expected = marker.mark(record, timeline, task, answer)
        row |= figures
        rows.extend("expected", expected)
        preset = None if run.manifest.imported else run.manifest.presets.get(record.arm)
        given = {preset.name: row["tool_definition_chars"]} if preset else {}
        rows.extend("servers", server_rows(record.trial, timeline, given))
    for warning in dict.fromkeys(f"arm {each.arm}: {text}" for each in records for text in each.warnings):
        rows.problem(None, warning)
    _doubt_unread_envelopes(rows, run)
    rows.doubt_wrong_source()
    if trials is not None:
        targets = {record.target for record in records}
    _add_targets(rows, run, [name for name in run.study.targets if targets is None or name in targets])
    built = assembly.build([rows])
    if run.manifest.imported:
        built["trials"] = assembly.without_unread_envelopes(built)
    built["grades"], built["trials"] = add_grades(run, built["trials"])
    built["failures"] = failures_frame(run, built["trials"], built["grades"])
    return Results.of(run.folder, built, run)


def _records(
    run: Run, targets: Collection[str] | None, trials: Collection[str] | None, rows: Rows
) -> list[TrialRecord]:
    """In the study's order. A damaged record is a problem, and leaves the others readable."""
    if trials is None:
        trials = run.trial_ids() if targets is None else [t for name in targets for t in run.trial_ids(name)]
    records = []
    for trial in trials:
        try:
            record = run.trial(trial)
        except BenchlibError as error:
            rows.problem(str(run.trial_folder(trial)), f"skipped: {error}")
            continue
        if record and record.trial != trial:
            rows.problem(str(run.trial_folder(trial)), f"skipped: it holds a copy of {record.trial}")
        elif record:
            records.append(record)
    places = {name: place for place, name in enumerate(run.study.targets)}
    arms = {name: place for place, name in enumerate(run.study.arms)}
    tasks = cache(lambda target: {task.id: place for place, task in enumerate(run.tasks(target))})

    def order(record: TrialRecord) -> tuple[Any, ...]:
        task = tasks(record.target).get(record.task, -1) if record.target in places else -1
        return places.get(record.target, -1), task, arms.get(record.arm, -1), record.slot, record.attempt

    return sorted(records, key=order)


def _add_trial(rows: Rows, run: Run, record: TrialRecord, timeline: Timeline, prices: Prices) -> Row:
    row = rows.add(record.trial, timeline, prices, replayed=record.is_replay)
    row |= {name: getattr(record, name) for name in _RECORDED}
    row["model"] = row.get("model") or (None if record.is_replay else record.model)
    row["client"] = record.client or row.get("client")
    if run.manifest.imported and record.arm in run.study.arms:
        compared = [arm.server for arm in run.study.arms.values() if arm.server]
        for doubt in suspected_breaches(timeline, run.study.arms[record.arm].server, compared):
            rows.problem(_transcript(run, record), doubt)
    if "calls" not in row and record.status in COUNTED_STATUSES:
        rows.problem(
            _transcript(run, record), "the transcript is missing or empty, so its figures are unknown"
        )
    return row


def _doubt_unread_envelopes(rows: Rows, run: Run) -> None:
    """An arm that never sent source misses every answer file, and the user should learn why."""
    judged = [row for row in rows.by_frame.get("trials", []) if row.get("answers_missed") is not None]
    asked = {row["arm"]: row["verified"] for row in judged if row["server_calls"]}
    unread = asked.keys() - {row["arm"] for row in judged if row["envelope_chars"] or row.get("recall")}
    for arm in sorted(unread) if run.study.kind != "probe" else ():
        outcome = "are unknown" if run.manifest.imported and not asked[arm] else "count as missed"
        doubt = f"no source was found in any response of arm {arm}, so its answer files {outcome}"
        advice = "; if its server does send source, give the tree with --tree so that it can be matched"
        rows.problem(None, doubt if asked[arm] else doubt + advice)


def _add_answers(rows: Rows, run: Run, record: TrialRecord, task: Task, timeline: Timeline, row: Row) -> None:
    rated = run.study.traits.retries_weak_answers
    questions = [question.id for question in task.questions]
    if not questions:
        return
    final_text = timeline.final_text
    found = answers_in(final_text, questions, rated)
    rows.extend("answers", ({"trial": record.trial, **vars(answer)} for answer in found.answers))
    if record.status in COUNTED_STATUSES:
        for _, message in found.problems:
            rows.problem(_transcript(run, record), message)
    if rated:
        row |= window_columns(timeline)
        if final_text:
            row["confidence_score"] = tally(found.answers, len(questions)).confidence_score


def _add_targets(rows: Rows, run: Run, targets: list[str]) -> None:
    for target in targets:
        for doubt in run.unmatched_answers(target):
            rows.problem(None, doubt)
        rows.extend(
            "questions",
            [
                {**vars(question), "target": target, "question": question.id}
                | {"held_back": question.is_held_back and not run.study.uses_model}
                for question in run.questions(target)
            ],
        )
        indexes = list(filter(None, (run.find(IndexRecord, target, arm) for arm in run.study.arms)))
        for index in indexes:
            _doubt_unlisted_tools(rows, run, index)
        counts = vars(source_counts(run, target)) if indexes else {}
        rows.extend(
            "indexes", [counts | vars(index) | {"catch_up": _catch_up(run, index)} for index in indexes]
        )


def _catch_up(run: Run, index: IndexRecord) -> str | None:
    tour = run.find(TourRecord, index.target, index.arm)
    if tour is None or not tour.caught_up_s:
        return None
    changes = defaultdict(list)
    for change, seconds in tour.caught_up_s.items():
        outcome = f"never (waited {tour.waited_s:.0f} s)" if seconds is None else f"within {ceil(seconds)} s"
        changes[outcome].append(change)
    if len(changes) == 1:
        return next(iter(changes))
    return "; ".join(f"{' and '.join(names)}: {outcome}" for outcome, names in changes.items())


def _doubt_unlisted_tools(rows: Rows, run: Run, index: IndexRecord) -> None:
    preset = run.manifest.presets.get(index.arm)
    if preset is None or index.error or run.study.uses_model or run.study.arms[index.arm].unlisted_tools:
        return
    kinds = {question.kind for question in run.questions(index.target) if question.expected}
    called = {call.tool for kind, probe in preset.probe.items() if kind in kinds for call in probe.calls}
    if unlisted := sorted(called - {tool["name"] for tool in index.tools}):
        rows.problem(
            None,
            f"arm {index.arm} is asked about {index.target} through {', '.join(unlisted)}, which its server "
            "does not list, so an agent would not get these results",
        )


def _transcript(run: Run, record: TrialRecord) -> str:
    return str(run.trial_folder(record.trial) / TRANSCRIPT)
