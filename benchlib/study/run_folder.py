"""The run folder: the one place that knows its layout. See docs/architecture.md."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Self, TypeVar

from pydantic import Field, ValidationError

from benchlib.study.answer_keys import is_answer, split_answer
from benchlib.study.presets import Preset
from benchlib.study.questions import Mining, Question, Task, tasks_of
from benchlib.study.records import FileList, Record, Slot, Stored, TreeRecord, TrialRecord
from benchlib.study.schema import Study
from benchlib.system.errors import BenchlibError
from benchlib.system.files import matches, read_text, user_path, write_atomically

FORMAT = 1
MANIFEST = "run.json"
# In a trial's folder: a Claude Code stream, or records shaped like a Claude Code session's.
TRANSCRIPT = "transcript.jsonl"
FINISHED = "trial.json"
_STARTED = "started.json"

M = TypeVar("M", bound=Stored)
R = TypeVar("R", bound=Record)


class Manifest(Stored):
    """`run.json`: all that was decided before the first trial."""

    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])
    benchlib: str = Field(default_factory=lambda: version("benchlib"))
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    study: Study
    # By arm, for arms with a server, with the arm's own url, headers and env merged in.
    presets: dict[str, Preset] = {}
    # The rounds planned so far; `repeats = "auto"` raises it.
    rounds: int = 1
    # The command that repeats the run, and the folder whose edited notebooks and data it used.
    command: str | None = None
    study_folder: str | None = None
    # Made from someone else's transcripts, so that nothing was enforced and nothing can be resumed.
    imported: bool = False
    # An agent's final answer is marked. Earlier runs asked it only to read the code, and marked what it read.
    marks_answers: bool = False


class Run:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder.resolve()
        self.manifest = manifest

    @classmethod
    def create(cls, folder: Path, manifest: Manifest) -> Self:
        run = cls(folder, manifest)
        run.save_manifest()
        return run

    @classmethod
    def open(cls, folder: Path | str) -> Self:
        path = user_path(folder) / MANIFEST
        if not path.is_file():
            problem = f"it has no {MANIFEST}" if path.parent.exists() else "there is no such folder"
            raise BenchlibError(f"{folder} is not a run: {problem}")
        try:
            written = json.loads(read_text(path))["format"]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise BenchlibError(f"{path} is damaged, or is not benchlib's: {error}") from error
        if written != FORMAT:
            raise BenchlibError(
                f"{folder} has run format {written}, and this benchlib reads {FORMAT}; upgrade benchlib"
            )
        return cls(path.parent, _read(path, Manifest))

    @property
    def study(self) -> Study:
        return self.manifest.study

    @property
    def reports(self) -> Path:
        return self.folder / "reports"

    @property
    def scratch(self) -> Path:
        """The folder of locks and process ids. No result depends on it."""
        return self.folder / ".state"

    def save_manifest(self) -> None:
        write_atomically(self.folder / MANIFEST, self.manifest.model_dump_json(indent=1))

    def save(self, record: Record) -> None:
        write_atomically(self._path(type(record), record.key()), record.model_dump_json(indent=1))

    def save_changed(self, records: Iterable[Record]) -> None:
        for record in records:
            if self.find(type(record), *record.key()) != record:
                self.save(record)

    def forget(self, record: Record) -> None:
        self._path(type(record), record.key()).unlink(missing_ok=True)

    def find(self, kind: type[R], *key: str) -> R | None:
        path = self._path(kind, key)
        return _read(path, kind) if path.is_file() else None

    def has(self, kind: type[Record], *key: str) -> bool:
        return self._path(kind, key).is_file()

    def all(self, kind: type[R]) -> list[R]:
        return [_read(path, kind) for path in sorted((self.folder / kind.folder).rglob("*.json"))]

    def questions(self, target: str) -> list[Question]:
        """The target's questions. Mined ones are empty until the target has been fetched."""
        questions = self.study.targets[target].questions
        if not isinstance(questions, list):
            tree = self.find(TreeRecord, target)
            questions = tree.mined if tree else []
        only = self.study.only_questions.get(target)
        return questions if only is None else [question for question in questions if question.id in only]

    def tasks(self, target: str) -> list[Task]:
        return tasks_of(self.questions(target), self.study.ask)

    def file_lines(self, target: str) -> dict[str, int | None]:
        tree = self.find(TreeRecord, target)
        listed = self.find(FileList, tree.digest) if tree and tree.digest else None
        return listed.lines if listed else {}

    def unmatched_answers(self, target: str) -> list[str]:
        """A sentence for each entry of an `answer` that names nothing in the tree."""
        globs = {glob: question.id for question in self.questions(target) for glob in question.answer}
        files = self.file_lines(target) if globs else {}
        doubts = []
        for entry, question in globs.items() if files else ():
            name, lines = split_answer(entry)
            found = (
                name if name in files else next((path for path in files if is_answer(path, [entry])), None)
            )
            about = f'the answer "{entry}" of {target}/{question}'
            if found is None:
                doubts.append(f"{about} matches no file of the tree, so every arm misses it")
            elif lines and lines.start > (files[found] or 0):
                doubts.append(f"{about} starts after the file's last line, {files[found] or 0}")
        return doubts

    def unmatched_exclusions(self, target: str) -> list[str]:
        files = self.file_lines(target)
        return [
            f'exclude "{name}" matches no file of {target}, from the root of its tree'
            for name in self.study.targets[target].mining.exclude
            for globs in [Mining(exclude=[name]).excluded]
            if not any(matches(path, globs) for path in files)
        ]

    def planned(self) -> list[Slot]:
        return [
            Slot(target, task.id, arm, repeat)
            for target in self.study.targets
            for task in self.tasks(target)
            for arm in self.study.arms
            for repeat in range(1, self.manifest.rounds + 1)
        ]

    def trial_folder(self, trial: str) -> Path:
        return self.folder / "trials" / trial

    def begin_trial(self, record: TrialRecord) -> Path:
        return self._write_trial(record, _STARTED).parent

    def finish_trial(self, record: TrialRecord) -> None:
        """The last write to a trial's folder: from here on it never changes."""
        # Or a power cut could leave the mark of a paid trial without the transcript.
        logs = self.trial_folder(record.trial).rglob("*.jsonl") if not record.is_replay else ()
        for path in filter(Path.is_file, logs):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        self._write_trial(record, FINISHED)

    def is_finished(self, trial: str) -> bool:
        return (self.trial_folder(trial) / FINISHED).is_file()

    def trial(self, trial: str) -> TrialRecord | None:
        """The trial's record. A trial that began and never finished is `incomplete`."""
        folder = self.trial_folder(trial)
        if (folder / FINISHED).is_file():
            return _read(folder / FINISHED, TrialRecord)
        if not (folder / _STARTED).is_file():
            return None
        unfinished = {"status": "incomplete", "reason": "interrupted"}
        return _read(folder / _STARTED, TrialRecord).model_copy(update=unfinished)

    def trial_ids(
        self, target: str = "*", arm: str = "*", repeat: int | str = "*", tasks: Sequence[str] = ()
    ) -> list[str]:
        root = self.folder / "trials"
        folders = (
            each for task in tasks or ["*"] for each in root.glob(f"{target}/{task}/{arm}/{repeat}.*/")
        )
        return [folder.relative_to(root).as_posix() for folder in folders]

    def trials(
        self, target: str = "*", arm: str = "*", repeat: int | str = "*", tasks: Sequence[str] = ()
    ) -> list[TrialRecord]:
        records = filter(None, map(self.trial, self.trial_ids(target, arm, repeat, tasks)))
        return sorted(records, key=lambda record: (*record.slot, record.attempt))

    def each_trial(self, arm: str = "*") -> Iterator[TrialRecord]:
        return filter(None, map(self.trial, self.trial_ids(arm=arm)))

    def _write_trial(self, record: TrialRecord, name: str) -> Path:
        path = self.trial_folder(record.trial) / name
        # A replay is free, and quicker than a write to the disk itself.
        write_atomically(path, record.model_dump_json(indent=1), durable=not record.is_replay)
        return path

    def _path(self, kind: type[Record], key: tuple[str, ...]) -> Path:
        return self.folder / kind.folder / f"{'/'.join(key)}.json"


def _read(path: Path, kind: type[M]) -> M:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise BenchlibError(
            f"{path} is damaged, or from a newer benchlib: {place} {first['msg']}".replace(":  ", ": ")
        ) from error
