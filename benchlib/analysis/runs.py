"""The results of a run, from its records and transcripts."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

from benchlib.analysis.breaches import suspected_breaches
from benchlib.analysis.frames import Frames, Row
from benchlib.analysis.grades import add_grades
from benchlib.analysis.prices import load_prices
from benchlib.analysis.results import Results
from benchlib.analysis.retrieval import add_retrieval
from benchlib.analysis.timeline import Timeline, trial_timeline
from benchlib.parsers.answers import answers_in, tally
from benchlib.parsers.scorecards import answer_row
from benchlib.parsers.window import Turn, answering_window
from benchlib.study.errors import BenchlibError
from benchlib.study.questions import Task
from benchlib.study.records import COUNTED_STATUSES, IndexRecord, TrialRecord
from benchlib.study.run import TRANSCRIPT, Run
from benchlib.study.source_counts import source_counts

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
) -> Results:
    """All of a run, or only some `targets` or `trials`, for which it reads no other trial's files.

    `answer` and `generated` replace the study's globs. With `trials`, `counted` chooses among those alone.
    """
    frames = Frames(load_prices(run.folder))
    records = _records(run, targets, trials, frames)
    counted = {record.slot: record.trial for record in records if record.status in COUNTED_STATUSES}
    tasks = cache(lambda target: {task.id: task for task in run.tasks(target)})
    file_lines = lru_cache(maxsize=1)(run.file_lines)
    for record in records:
        timeline = trial_timeline(run, record)
        row = _add_trial(frames, run, record, timeline)
        row["counted"] = counted.get(record.slot) == record.trial
        target, arm = run.study.targets.get(record.target), run.study.arms.get(record.arm)
        task = (tasks(record.target).get(record.task) if target else None) or Task(record.task, ())
        if "calls" in row and (row["server_calls"] or (arm and arm.has_server)):
            globs = (answer or task.answer, generated or (target.generated if target else ()))
            frames.add_envelope(row, timeline, file_lines(record.target), *globs)
        if record.runner != "replay":
            _add_answers(frames, run, record, task, timeline, row)
        _forget_texts(timeline)
    if trials is not None:
        targets = {record.target for record in records}
    _add_targets(frames, run, [name for name in run.study.targets if targets is None or name in targets])
    built = frames.build()
    built["grades"], built["trials"] = add_grades(run, built["trials"])
    built["expected"], built["trials"] = add_retrieval(run, built["trials"])
    return Results.of(run.folder, built, run)


def _records(
    run: Run, targets: Collection[str] | None, trials: Collection[str] | None, frames: Frames
) -> list[TrialRecord]:
    """In the study's order. A damaged record is a problem, and leaves the others readable."""
    if trials is None:
        trials = run.trial_ids() if targets is None else [t for name in targets for t in run.trial_ids(name)]
    records = []
    for trial in trials:
        try:
            record = run.trial(trial)
        except BenchlibError as error:
            frames.problem(str(run.trial_folder(trial)), f"skipped: {error}")
            continue
        if record and record.trial != trial:
            frames.problem(str(run.trial_folder(trial)), f"skipped: it holds a copy of {record.trial}")
        elif record:
            records.append(record)
    places = {name: place for place, name in enumerate(run.study.targets)}
    arms = {name: place for place, name in enumerate(run.study.arms)}
    tasks = cache(lambda target: {task.id: place for place, task in enumerate(run.tasks(target))})

    def order(record: TrialRecord) -> tuple[Any, ...]:
        task = tasks(record.target).get(record.task, -1) if record.target in places else -1
        return places.get(record.target, -1), task, arms.get(record.arm, -1), record.slot, record.attempt

    return sorted(records, key=order)


def _add_trial(frames: Frames, run: Run, record: TrialRecord, timeline: Timeline) -> Row:
    row = frames.add(record.trial, timeline, replayed=record.runner == "replay")
    row |= {name: getattr(record, name) for name in _RECORDED}
    row["model"] = row.get("model") or (None if record.runner == "replay" else record.model)
    row["client"] = record.client or row.get("client")
    if run.manifest.imported and record.arm in run.study.arms:
        compared = [arm.server for arm in run.study.arms.values() if arm.server]
        for doubt in suspected_breaches(timeline, run.study.arms[record.arm].server, compared):
            frames.problem(_transcript(run, record), doubt)
    if "calls" not in row and record.status in COUNTED_STATUSES:
        frames.problem(
            _transcript(run, record), "the transcript is missing or empty, so its figures are unknown"
        )
    return row


def _add_answers(
    frames: Frames, run: Run, record: TrialRecord, task: Task, timeline: Timeline, row: Row
) -> None:
    rated = run.study.kind == "languages"
    questions = [question.id for question in task.questions]
    if not questions:
        return
    final_text = timeline.final_text
    found = answers_in(final_text, questions, rated)
    frames.rows["answers"] += [answer_row(record.trial, answer) for answer in found.answers]
    if record.status in COUNTED_STATUSES:
        for _, message in found.problems:
            frames.problem(_transcript(run, record), message)
    if rated:
        row |= answering_window(turns_of(timeline))._asdict()
        if final_text:
            row["confidence_score"] = tally(found.answers, len(questions)).confidence_score


def turns_of(timeline: Timeline) -> list[Turn]:
    calls = Counter(call.message_id for call in timeline.calls)
    return [
        Turn(
            message.thread,
            message.text,
            message.usage.context,
            message.usage.output if message.output_known else None,
            calls[message.id],
            None if message.at is None else datetime.fromtimestamp(message.at, UTC),
        )
        for message in timeline.messages
    ]


def _add_targets(frames: Frames, run: Run, targets: list[str]) -> None:
    for target in targets:
        frames.rows["questions"] += [
            {**vars(question), "target": target, "question": question.id}
            for question in run.questions(target)
        ]
        indexes = list(filter(None, (run.find(IndexRecord, target, arm) for arm in run.study.arms)))
        counts = vars(source_counts(run, target)) if indexes else {}
        frames.rows["indexes"] += [counts | vars(index) for index in indexes]


def _forget_texts(timeline: Timeline) -> None:
    """Its messages and calls wait to become rows; a whole run's texts would not fit in memory."""
    for message in timeline.messages:
        message.text = ""
    for call in timeline.calls:
        call.input, call.result = {}, None


def _transcript(run: Run, record: TrialRecord) -> str:
    return str(run.trial_folder(record.trial) / TRANSCRIPT)
