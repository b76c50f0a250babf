"""A layout such as `{arm}/{target}/transcript.json`: which trial each file of a folder is."""

import re
from collections import defaultdict
from pathlib import Path

from benchlib.parsers.transcripts.codex import is_subagent
from benchlib.parsers.transcripts.files import SUBAGENTS, find_logs
from benchlib.study.errors import BenchlibError, suggest
from benchlib.study.globs import as_regex
from benchlib.study.questions import ALL_QUESTIONS
from benchlib.study.records import Slot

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
