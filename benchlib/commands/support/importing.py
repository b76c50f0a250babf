"""Making a run of someone else's transcripts, so that they get the same reports and gate."""

import os
import re
import shlex
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchlib.frames.trial_problems import servers_of
from benchlib.frames.verification import store_readings
from benchlib.logs.codex_log import is_subagent
from benchlib.logs.finding import ANY_LOG, SUBAGENTS, copy_log, find_logs
from benchlib.logs.prices import PRICES, load_prices
from benchlib.logs.timeline import SESSION_FOLDER, read_timeline
from benchlib.logs.totals import ending_of, main_model, times_of
from benchlib.running.opening import is_unused
from benchlib.running.pins import pin_target
from benchlib.study.loading import load_study, read_preset
from benchlib.study.presets import Preset
from benchlib.study.questions import ALL_QUESTIONS, tasks_of
from benchlib.study.records import Slot, TrialRecord
from benchlib.study.run_folder import TRANSCRIPT, Manifest, Run
from benchlib.study.schema import Study
from benchlib.study.settings import name_from, validate
from benchlib.system import resources
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import as_regex, user_path, write_atomically

_MAX_REPEAT = 1000
_FIELD = re.compile(r"(\{[^{}]*\})")


def find_transcripts(folder: Path, layout: str) -> dict[Slot, Path]:
    """Files that agree in target, task and arm are repeats: as `{repeat}` numbers them, or else in order.

    A layout that matches no file may match folders, each of whose sessions is then a trial.
    """
    pattern = _pattern(layout)
    if not folder.is_dir():
        raise BenchlibError(f"{folder}: no such folder")
    paths = [path.relative_to(folder) for path in folder.rglob("*")]
    names = sorted((path.as_posix() for path in paths if _may_be_trial(path)), key=_natural)
    files = [name for name in names if (folder / name).is_file()]
    matching = [*filter(None, map(pattern.fullmatch, files))] or filter(None, map(pattern.fullmatch, names))
    groups: dict[tuple[str, str, str], dict[Path, re.Match[str]]] = defaultdict(dict)
    spellings: dict[tuple[str, str], str] = {}
    for found in matching:
        parts = {"target": folder.name, "task": ALL_QUESTIONS} | found.groupdict()
        target, task, arm = (_name(field, parts[field], spellings) for field in ("target", "task", "arm"))
        for session in _sessions_at(folder / found.string):
            groups[target, task, arm][session] = found
    if not groups:
        example = f"; it has files such as {max(files, key=lambda name: '.json' in name)}" if files else ""
        raise BenchlibError(f"{folder}: no file matches {layout}{example}")
    return {
        Slot(*key, repeat): session
        for key, group in groups.items()
        for repeat, session in zip(_repeats(list(group.values())), group, strict=True)
    }


def _sessions_at(path: Path) -> list[Path]:
    """The sessions at a path. A folder or a database can hold several; a subagent's log has none."""
    if path.is_dir():
        sessions = [each for each in map(Path, find_logs(path)) if _may_be_trial(each.relative_to(path))]
    else:
        sessions = [*map(Path, find_logs(path))] if path.suffix == ".db" else [path]
    return [session for session in sessions if not is_subagent(session)]


def _pattern(layout: str) -> re.Pattern[str]:
    # cmd.exe passes single quotes on.
    layout = layout.strip().strip("'").replace("\\", "/").removeprefix("./")
    pieces, seen = [], set()
    for piece in _FIELD.split(layout):
        field = piece[1:-1].strip().lower() if piece.startswith("{") and piece.endswith("}") else None
        if field is None:
            pieces.append(as_regex(piece))
        elif field not in Slot._fields:
            raise BenchlibError(f"the layout has no field {piece}; {suggest(field, Slot._fields)}")
        else:
            # In `{arm}-{repeat}`, the arm may have dashes of its own.
            pieces.append(f"(?P={field})" if field in seen else f"(?P<{field}>[^/]+)")
            seen.add(field)
    if "arm" not in seen:
        raise BenchlibError("the layout needs {arm}, as in '{arm}/{target}/transcript.json'")
    return re.compile("".join(pieces))


def _may_be_trial(path: Path) -> bool:
    is_part = SUBAGENTS in path.parts[:-1] or re.fullmatch(r"agent-[0-9a-f]{7,}\.jsonl", path.name)
    is_journal = path.suffix in (".db-wal", ".db-shm")
    return not (is_part or is_journal) and not any(part.startswith((".", "__MACOSX")) for part in path.parts)


def _name(field: str, written: str, spellings: dict[tuple[str, str], str]) -> str:
    """Makes a name that a study would accept. It is an error if two different names become one."""
    name = re.sub(r"^\W+|[ .]+$", "", re.sub(r"[^\w.+#@ -]+", "-", written)[:80]) or field
    if spellings.setdefault((field, name.lower()), written) != written:
        raise BenchlibError(
            f'the {field}s "{spellings[field, name.lower()]}" and "{written}" are too alike; rename one'
        )
    return name


def _repeats(group: list[re.Match[str]]) -> list[int]:
    written = [found.groupdict().get("repeat", "") for found in group]
    numbers = [int(text) for text in written if text.isdecimal() and 1 <= int(text) <= _MAX_REPEAT]
    return numbers if len(set(numbers)) == len(group) else list(range(1, len(group) + 1))


def _natural(name: str) -> list[str]:
    """A sort key that puts run-2 before run-10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


_UNKNOWN_QUESTION = "The transcripts do not say what was asked."


@dataclass
class _Found:
    record: TrialRecord
    files: list[str]
    # Each server that it had, and its calls to it.
    servers: dict[str, int]


def import_transcripts(
    folder: Path,
    layout: str,
    out: Path,
    baseline: str | None = None,
    study: str | None = None,
    tree: Path | None = None,
) -> Run:
    """Copies them into the new run `out`. A `study` adds its bars, and its targets' sources and questions.

    Responses are matched against a target's source, which `tree` may give.
    """
    folder, out = user_path(folder).resolve(), user_path(out).resolve()
    if not is_unused(out):
        raise BenchlibError(f"{out} is not empty; choose a new or empty folder")
    given = load_study(study) if study else None
    found = [_read(path, **slot._asdict()) for slot, path in find_transcripts(folder, layout).items()]
    if all(trial.record.runner == "" for trial in found):
        raise BenchlibError(f"{folder}: no file that matches {layout} is a {ANY_LOG}")
    made = _study(folder.name, found, baseline or (given.baseline_arm if given else None), given)
    options = ["--layout", layout, "--baseline", made.baseline_arm, *(["--study", study] if study else [])]
    if tree is not None:
        if len(made.targets) > 1:
            raise BenchlibError("the transcripts are of several targets; give each its source in a --study")
        if not (tree := user_path(tree).resolve()).is_dir():
            raise BenchlibError(f"{tree}: no such folder; the tree is the source that the agents worked in")
        for target in made.targets.values():
            target.source, target.ref, target.subfolder = str(tree), None, None
        options += ["--tree", str(tree)]
    manifest = Manifest(
        study=made,
        presets={name: _preset(arm.server) for name, arm in made.arms.items() if arm.server},
        rounds=max(trial.record.repeat for trial in found),
        command=shlex.join(["benchlib", "import", str(folder), *options, "--out", str(out)]),
        imported=True,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    # Built aside and then moved, so that an import that fails leaves nothing.
    with tempfile.TemporaryDirectory(prefix=".import-", dir=out.parent) as aside:
        _fill(Run.create(Path(aside), manifest), found)
        out.mkdir(exist_ok=True)
        for part in Path(aside).iterdir():
            shutil.move(part, out)
    return Run.open(out)


def _read(path: Path, **slot: Any) -> _Found:
    files = find_logs(path)
    timeline = read_timeline(files)
    logs = [log for log in timeline.logs if log.recognised]
    if not logs:
        # Kept, so that an arm cannot look good by having crashed.
        record = TrialRecord(**slot, runner="", status="error", reason=f"{path.name} is no {ANY_LOG}")
        return _Found(record, files, {})
    status, reason = ending_of(timeline)
    start, seconds, waited = times_of(timeline)
    record = TrialRecord(
        **slot,
        runner=logs[0].runner or ("headless" if any(log.is_stream for log in logs) else "interactive"),
        status=status,
        reason=reason,
        started_at=None if start is None else datetime.fromtimestamp(start, UTC),
        duration_s=seconds,
        waited_s=waited,
        client=logs[0].client,
        notional_cost=any(log.subscription for log in logs),
        model=main_model(timeline),
        prompt=timeline.prompt,
        tree_path=timeline.tree,
    )
    calls = Counter(call.server for call in timeline.calls)
    return _Found(record, files, {server: calls[server] for server in servers_of(timeline)})


def _study(name: str, found: list[_Found], baseline: str | None, given: Study | None) -> Study:
    records = [trial.record for trial in found]
    arms = list(dict.fromkeys(record.arm for record in records))
    if baseline is None and len(arms) > 1 and "baseline" not in arms:
        raise BenchlibError(
            f"say which arm the others are compared with: --baseline, one of {', '.join(arms)}"
        )
    baseline = baseline or ("baseline" if "baseline" in arms else arms[0])
    if baseline not in arms:
        raise BenchlibError(f'no transcript is of the arm "{baseline}"; {suggest(baseline, arms)}')
    runner = _commonest([record.runner for record in records])
    for record in records:
        record.runner = record.runner or str(runner)
    targets = dict.fromkeys(record.target for record in records)
    by_arm = {arm: [trial for trial in found if trial.record.arm == arm] for arm in arms}
    servers = _own_servers(by_arm)
    table = {
        "name": given.name if given else name_from(name, "imported"),
        "runner": runner,
        "model": _commonest([record.model for record in records]) or "unknown",
        "repeats": max(record.repeat for record in records),
        "ask": given.ask if given else "separately",
        "baseline": baseline,
        "arms": {arm: _arm(by_arm[arm], servers[arm]) for arm in dict.fromkeys([baseline, *arms])},
        "targets": {at: _target([each for each in records if each.target == at], given) for at in targets},
        "bars": given.bars if given else [],
    }
    return validate(Study, table, None)


def _own_servers(by_arm: dict[str, list[_Found]]) -> dict[str, str | None]:
    """The server under test in each arm. A server that every arm had is not taken for it."""
    usual = {arm: _usual_servers(trials) for arm, trials in by_arm.items()}
    common = set.intersection(*map(set, usual.values())) if len(usual) > 1 else set()
    idle = {server for server in common if not any(calls[server] for calls in usual.values())}
    own: dict[str, str | None] = {}
    for arm, calls in usual.items():
        ranked = sorted((server in common, -calls[server], server) for server in calls.keys() - idle)
        own[arm] = ranked[0][-1] if ranked else None
    return own


def _usual_servers(trials: list[_Found]) -> dict[str, int]:
    """How often each server was called, for the servers that most of the trials had."""
    had = Counter(server for trial in trials for server in trial.servers)
    streams = sum(trial.record.runner == "headless" and trial.record.status != "error" for trial in trials)
    usual = [server for server, count in had.items() if count * 2 > streams]
    return {server: sum(trial.servers.get(server, 0) for trial in trials) for server in usual}


def _arm(trials: list[_Found], server: str | None) -> dict[str, Any]:
    return {
        "server": server,
        "runner": _commonest([trial.record.runner for trial in trials]),
        "model": _commonest([trial.record.model for trial in trials]) or "unknown",
        "name_server": False,
    }


def _target(records: list[TrialRecord], given: Study | None) -> dict[str, Any]:
    name = records[0].target
    target = given.targets.get(name) if given else None
    table = target.model_dump(exclude_unset=True) if target else {}
    if given is None or target is None or not isinstance(target.questions, list) or not target.questions:
        prompts: dict[str, str | None] = {}
        for record in records:
            prompts[record.task] = prompts.get(record.task) or record.prompt
        questions = [{"id": task, "text": text or _UNKNOWN_QUESTION} for task, text in prompts.items()]
        return table | {"questions": questions}
    tasks = [task.id for task in tasks_of(target.questions, given.ask)]
    for record in records:
        if record.task == ALL_QUESTIONS and len(tasks) == 1:
            record.task = tasks[0]
        if record.task not in tasks:
            raise BenchlibError(
                f'the study has no task "{record.task}" for {name}; '
                f"the layout's {{task}} should be one of {', '.join(tasks)}"
            )
    return table


def _preset(server: str) -> Preset:
    """The shipped preset of this name, if any, whose rules find source in the responses."""
    if server in resources.available("servers"):
        return read_preset(server)
    return Preset(name="-".join(re.findall(r"[A-Za-z0-9]+", server)) or "server")


def _fill(run: Run, found: list[_Found]) -> None:
    write_atomically(run.folder / PRICES, load_prices().as_toml())
    pinned = [
        name for name, target in run.study.targets.items() if target.source and pin_target(run, name).digest
    ]
    for trial in found:
        folder = run.begin_trial(trial.record)
        transcript, *subagents = trial.files
        copy_log(transcript, folder / TRANSCRIPT)
        for file in subagents:
            shared = os.path.commonpath([file, Path(transcript).parent])
            copy = folder / SESSION_FOLDER / Path(file).relative_to(shared)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        if trial.record.target in pinned:
            store_readings(run, trial.record)
        run.finish_trial(trial.record)


def _commonest(values: list[str | None] | list[str]) -> str | None:
    return next((value for value, _ in Counter(values).most_common() if value), None)
