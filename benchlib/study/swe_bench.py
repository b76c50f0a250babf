"""Files of tasks with SWE-bench's columns, and the targets that they stand for."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from benchlib.study.answer_keys import HISTORY, line_entries
from benchlib.study.diffs import by_file, hunks_in, is_new
from benchlib.study.questions import CHANGES
from benchlib.study.settings import Name, name_from
from benchlib.study.sources import anchored, parse_source
from benchlib.system.errors import BenchlibError
from benchlib.system.files import read_text, user_path

_ENDINGS = (".jsonl", ".ndjson", ".json", ".parquet")


def _patch(text: object) -> object:
    if isinstance(text, str) and text.strip() and not by_file(text):
        raise ValueError("it should be the output of `git diff`")
    return text + "\n" if isinstance(text, str) and text and not text.endswith("\n") else text


def _test_names(value: object) -> object:
    """SWE-bench stores the list as JSON text."""
    return json.loads(value or "[]") if isinstance(value, str) else value


class Instance(BaseModel):
    """One row. Other columns are ignored."""

    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)
    instance_id: Name
    repo: Annotated[str, Field(min_length=1)]
    base_commit: Annotated[str, BeforeValidator(lambda text: str(text).strip()), Field(min_length=1)]
    problem_statement: Annotated[str, Field(min_length=1)]
    patch: Annotated[str, BeforeValidator(_patch)]
    test_patch: Annotated[str, BeforeValidator(_patch)] = ""
    FAIL_TO_PASS: Annotated[list[str], BeforeValidator(_test_names)] = []
    created_at: Annotated[str, BeforeValidator(str)] = ""


def is_task_file(name: object) -> bool:
    return isinstance(name, str) and name.lower().endswith(_ENDINGS) and not any(c in name for c in "\n*")


def read_instances(path: Path, source: str | None = None) -> list[Instance]:
    """The file's rows. Of several repositories' rows, a `source` takes those that have its name."""
    instances: dict[str, Instance] = {}
    for number, (place, row) in enumerate(_rows(path), 1):
        if not isinstance(row, dict):
            raise BenchlibError(f"{place}: a task should be a JSON object with SWE-bench's columns")
        given = {key: value for key, value in row.items() if value is not None}
        try:
            instance = Instance.model_validate({"instance_id": f"task-{number}"} | given)
        except ValidationError as error:
            mistakes = (
                f"{each['loc'][0]}: {each['msg'].removeprefix('Value error, ')}" for each in error.errors()
            )
            raise BenchlibError(f"{place}: {'; '.join(mistakes)}") from None
        if instances.setdefault(instance.instance_id.lower(), instance) is not instance:
            raise BenchlibError(f'{place}: an earlier task is named "{instance.instance_id}" too')
    rows = list(instances.values())
    if source and len({row.repo for row in rows}) > 1:
        named = [
            row for row in rows if parse_source(row.repo).name.lower() == parse_source(source).name.lower()
        ]
        rows = [row for row in rows if _source_of(row.repo, path.parent) == source] or named
    if not rows:
        raise BenchlibError(f"{path} has no tasks{f' of {source}' if instances else ''}")
    return rows


def targets_of(name: str, target: dict[str, Any], folder: Path) -> dict[str, dict[str, Any]]:
    """For a target whose `questions` is such a file: one for each repository or, with no test, each row."""
    path = (folder / user_path(target["questions"])).resolve()
    source = anchored(target["source"], folder) if isinstance(target.get("source"), str) else None
    mining = target["mining"] if isinstance(target.get("mining"), dict) else {}
    rows = read_instances(path, source)
    source_of = partial(_source_of, folder=path.parent)
    if "test" in target:
        sizes = Counter(row.repo for row in rows)
        return {
            name if len(sizes) == 1 else name_from(repo, name): target
            | {
                "source": source or source_of(repo),
                "questions": CHANGES,
                "mining": {"count": size} | mining | {"file": str(path)},
            }
            for repo, size in sizes.items()
        }
    targets = {}
    for row in rows[: mining["count"] if isinstance(mining.get("count"), int) else None]:
        question = {"id": row.instance_id, "text": row.problem_statement, "kind": HISTORY}
        if answer := _changed_lines(row.patch):
            tree = {"source": source or source_of(row.repo), "ref": row.base_commit}
            targets[row.instance_id] = target | tree | {"questions": [question | {"answer": answer}]}
        else:
            logging.getLogger(__name__).warning(
                "%s is left out: its patch changes no existing line", row.instance_id
            )
    return targets


def _rows(path: Path) -> Iterator[tuple[str, object]]:
    """Each row, after its place in the file."""
    if path.suffix.lower() == ".parquet":
        # Imported late, since it would slow every command that reads a study.
        import polars as pl

        try:
            table = pl.read_parquet(path, glob=False)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise BenchlibError(f"{path}: not a readable parquet file: {error}") from None
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(table.to_dicts(), 1))
        return
    text = read_text(path)
    with suppress(ValueError, RecursionError):
        whole = json.loads(text)
        rows = whole if isinstance(whole, list) else [whole]
        yield from ((f"{path}, task {number}", row) for number, row in enumerate(rows, 1))
        return
    for number, line in enumerate(text.split("\n"), 1):
        try:
            yield from [(f"{path}:{number}", json.loads(line))] if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise BenchlibError(f"{path}:{number}: not valid JSON: {getattr(error, 'msg', error)}") from None


def _source_of(repo: str, folder: Path) -> str:
    """`owner/name` is on GitHub, unless it is a folder beside the file."""
    source = anchored(repo, folder)
    is_short = repo.count("/") == 1 and repo[0] not in "./~" and parse_source(repo).kind == "folder"
    return f"https://github.com/{repo}" if is_short and not Path(source).is_dir() else source


def _changed_lines(patch: str) -> list[str]:
    return [
        entry
        for path, part in by_file(patch).items()
        if not is_new(part)
        for entry in line_entries(path, {line for hunk in hunks_in(part) for line in hunk.key_lines})
    ]
