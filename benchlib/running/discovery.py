"""Completing the preset of a server that came with none: its query call, proved by one trial question."""

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from benchlib.matching.line_index import index_of
from benchlib.matching.reader import read_response
from benchlib.matching.readings import Reading
from benchlib.running.kept import Kept
from benchlib.running.pins import pin_target
from benchlib.servers.readiness import call_when_ready
from benchlib.servers.server import Server
from benchlib.servers.tool_choice import QUERY, choose_query, required, tool_named, with_root
from benchlib.servers.tool_safety import Tool
from benchlib.servers.workspace import prepare
from benchlib.study.call_lines import call_line
from benchlib.study.presets import Preset, SetupCall
from benchlib.study.probe_rules import Probe
from benchlib.study.questions import MinedKind, ToolCall
from benchlib.study.records import IndexRecord
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError
from benchlib.system.files import decode, write_atomically
from benchlib.trees.pinned import pinned_tree

if TYPE_CHECKING:
    from benchlib.servers.connection import Connection, ToolResult

Say = Callable[[str], None]

# A sound server may have no answer to one name, so a few more are tried before it is given up.
_TRIAL_NAMES = 3
# It finds no source, which a server might hold back later as already sent.
_WARMING_QUERY = "benchlibwarmup"
_SHOWN_CHARS = 1200
_DEFINED = re.compile(r"\b(?:def|function|func|fn|class|struct|sub|fun)\s+([A-Za-z]\w{4,40})\b")
_NOT_CODE = {"", ".md", ".rst", ".txt", ".json", ".yml", ".yaml", ".toml", ".lock", ".html", ".svg", ".csv"}
_ASIDE = re.compile(
    r"(^|/)(\.|tests?\b|test_|spec|examples?/|docs?/|(vendor|tools|scripts)/)|[._](test|spec|min)\."
)
_FOLLOWS_CALLS = re.compile(r"call(er|ee|ed.by)|referencing|references", re.IGNORECASE)
_INDEX_FIRST = 'give its index step with --index "COMMAND" or --index-call "TOOL ARGUMENT=VALUE"'
_CAUSES = {
    r"n(o|ot|.t)\W+(\w+\W+){0,3}(index|initiali[sz]|graph|buil[dt])|unindexed|index\w*\W+(\w+\W+){0,2}"
    r"(not|empty|missing|first)|no active project": f"the tree is not indexed; {_INDEX_FIRST}",
    r"unauthori[sz]ed|forbidden|api.?key|credentials": "the server lacks a key; pass it as ${NAME}",
    r"missing|required|invalid|validation": 'an argument is missing or wrong; set it with --query "TOOL '
    'ARGUMENT=VALUE"',
}


@dataclass(frozen=True)
class Tried:
    """One call, and what was read from its response."""

    call: ToolCall
    result: "ToolResult"
    reading: Reading

    @property
    def is_answered(self) -> bool:
        return not (self.result.is_error or self.reading.is_empty)

    def excerpt(self) -> str:
        text = self.result.text
        more = f"\n... and {len(text) - _SHOWN_CHARS:,} more characters" if len(text) > _SHOWN_CHARS else ""
        lines = (text[:_SHOWN_CHARS] + more).strip().splitlines() or ["(nothing)"]
        # A server's text must not steer the terminal.
        return "\n".join("  | " + re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", line) for line in lines)

    def summary(self) -> str:
        files = {span.path for span in self.reading.spans}
        return (
            f"lines of source: {self.reading.delivered_lines:,}, from files: {len(files)}; "
            f"other places named: {len(self.reading.places)}"
        )

    def likely_cause(self) -> str:
        if self.reading.wrong:
            return "its source is not this tree's; the server may be reading another folder or an old index"
        if self.result.content != self.result.text and len(self.result.content) > 2 * len(self.result.text):
            return "its answer is in its text, and Claude Code shows a model only its structuredContent"
        found = (cause for sign, cause in _CAUSES.items() if re.search(sign, self.result.text, re.IGNORECASE))
        unknown = f"it has no index ({_INDEX_FIRST}), it names no files, or --query should name another tool"
        return next(found, unknown)


def try_call(
    server: Server, connection: "Connection", call: ToolCall, source: Path, query: str, once: bool = False
) -> Tried:
    """`source` is the pinned tree, which unlike the server's copy holds no index files."""
    arguments = server.fill(call, query=query)
    send = connection.call if once else partial(call_when_ready, server, connection)
    result = send(call.tool, arguments)
    reading = read_response(result.text, index_of(source), root=str(server.tree), arguments=arguments)
    return Tried(ToolCall(tool=call.tool, arguments=arguments), result, reading)


def complete_presets(run: Run, say: Say) -> None:
    """Chooses each open preset's query on the first target, and stores the result in the run."""
    study = run.study
    for name in sorted(run.manifest.presets, key=lambda name: name != study.baseline_arm):
        preset, arm, baseline = run.manifest.presets[name], study.arms[name], study.arms[study.baseline_arm]
        if not preset.choose_query:
            continue
        is_other_build = (arm.server, arm.query) == (baseline.server, baseline.query) and (
            arm.checkout or arm.version
        )
        if is_other_build and arm is not baseline:
            # It is asked just as the baseline is. If it cannot answer, that is for the gate to report.
            _adopt(preset, run.manifest.presets[study.baseline_arm])
        elif not _spells_out_calls(run):
            # A study of many languages has fetched none of them yet.
            target = pin_target(run, next(iter(study.targets))).target
            try:
                _recall_or_complete(run, target, name, say)
            except BenchlibError as error:
                if ".json#" not in (arm.server or ""):
                    raise
                advice = "To leave this server out, name each of the others: --server FILE.json#NAME"
                raise type(error)(f"{error}\n{advice}") from None
        run.manifest.presets[name].choose_query = False
        run.save_manifest()


def _recall_or_complete(run: Run, target: str, arm: str, say: Say) -> None:
    """A baseline whose responses are kept has its preset kept too, since completing it takes an index."""
    kept = Kept.of(run, target, arm)
    path = kept.folder.with_suffix(".json") if kept else None
    if path and path.is_file():
        run.manifest.presets[arm] = Preset.model_validate_json(path.read_bytes())
        return
    say(f"Preparing arm {arm} for a trial question about {target}")
    complete_preset(run, target, arm, say, must_choose=not run.study.uses_model)
    if path:
        write_atomically(path, run.manifest.presets[arm].model_dump_json())


def complete_preset(run: Run, target: str, arm: str, say: Say, *, must_choose: bool = True) -> None:
    """An agent picks its own tools, so without `must_choose` a server with no clear query tool is let be."""
    pin_target(run, target)
    server, source = prepare(run, target, arm).server, pinned_tree(run, target)
    index = run.find(IndexRecord, target, arm)
    assert server and index
    preset = server.preset
    # What the server wrote into its copy of the tree is its index, which agents may not open.
    preset.index.files = preset.index.files or sorted(
        path.name for path in server.tree.iterdir() if not (source / path.name).exists()
    )
    _keep_values(preset, index)
    try:
        call = choose_query(index.tools, preset.query, preset.kept_names)
    except BenchlibError as error:
        if must_choose or preset.query:
            raise BenchlibError(f"arm {arm}: {error}") from None
        say(f"Warning: arm {arm} gets no trial question, since benchlib cannot tell its query tool")
        return
    say(f'Arm {arm} is asked with --query "{call_line(call)}"')
    names = trial_names(source)
    tried = _try_names(server, call, source, names)
    if not tried.is_answered:
        tried, call = _second_chances(server, call, index, source, names, say) or (tried, call)
    if not tried.is_answered:
        fault = "is an error" if tried.result.is_error else "holds no source and no place in the tree"
        raise BenchlibError(
            f"arm {arm}: the answer to a trial question {fault}, so nothing was scored.\n"
            f"The call: {call_line(tried.call)}\nThe answer:\n{tried.excerpt()}\n"
            f"Likely cause: {tried.likely_cause()}"
        )
    preset.query, preset.probe = call, preset.probe or _probes(call, index.tools, tried.reading)
    say(f"The trial question was answered: {call_line(tried.call)} ({tried.summary()})")


def trial_names(tree: Path) -> list[str]:
    """Names that any code search should find: defined in the largest files of the tree's main language."""
    paths = (path for path in sorted(tree.rglob("*")) if path.is_file() and not path.is_symlink())
    sizes = {path.relative_to(tree).as_posix(): path.stat().st_size for path in paths}
    files = [name for name, size in sizes.items() if size < 300_000]
    code = [name for name in files if PurePosixPath(name).suffix not in _NOT_CODE] or files
    code = [name for name in code if not _ASIDE.search(name)] or code
    endings = Counter(PurePosixPath(name).suffix for name in code)
    code.sort(key=lambda name: (-endings[PurePosixPath(name).suffix], -sizes[name]))
    text = "\n".join(decode((tree / name).read_bytes()) for name in code[:10])
    words = _DEFINED.findall(text) or re.findall(r"[A-Za-z]\w{2,40}", text) or ["main"]
    return list(islice(dict.fromkeys(words), _TRIAL_NAMES))


def _try_names(server: Server, call: ToolCall, source: Path, names: list[str]) -> Tried:
    """The first name that is answered, or else the first name. Also learns whether calls leave state."""
    with server.connect() as connection:
        failed = []
        for name in names:
            tried = try_call(server, connection, call, source, name)
            if tried.is_answered:
                # A server that holds back source that it has already sent answers a repeat differently.
                again = try_call(server, connection, call, source, name).reading
                server.preset.serve.reuse_connection = _found(again) == _found(tried.reading)
                if connection.was_indexing:
                    # So each process of the server is ready before an agent's clock starts.
                    arguments = json.loads(json.dumps(call.arguments).replace(QUERY, _WARMING_QUERY))
                    warming = SetupCall(tool=call.tool, arguments=arguments)
                    server.preset.serve.warm = [*server.preset.serve.warm, warming]
                return tried
            failed.append(tried)
    return failed[0]


def _found(reading: Reading) -> tuple[object, ...]:
    spans = [(span.path, span.first, span.last) for span in reading.spans]
    return spans, [(place.path, place.line) for place in reading.places]


def _second_chances(
    server: Server, call: ToolCall, index: IndexRecord, source: Path, names: list[str], say: Say
) -> tuple[Tried, ToolCall] | None:
    preset = server.preset
    rooted = with_root(call, tool_named(call.tool, index.tools), optional_too=True)
    if rooted != call and (tried := _try_names(server, rooted, source, names)).is_answered:
        say(f'That found nothing, so it is asked with --query "{call_line(rooted)}"')
        return tried, rooted
    if preset.index.calls and not preset.serve.warm:
        preset.serve.warm = preset.index.calls
        if (tried := _try_names(server, call, source, names)).is_answered:
            say("Its index lasts only as long as its process, so each process is indexed before it is asked")
            return tried, call
    return None


def _keep_values(preset: Preset, index: IndexRecord) -> None:
    """An id that the last index call answered with, and that other tools require, is carried to them."""
    if not preset.index.calls or preset.serve.warm:
        return
    wanted = {name for tool in index.tools for name in required(tool) if re.search(r"(Id|_id)$", name)}
    patterns = {name: rf"\b{re.escape(name)}\W{{1,6}}([\w-]+)" for name in sorted(wanted)}
    if kept := {name: pattern for name, pattern in patterns.items() if re.search(pattern, index.output)}:
        preset.index.calls[-1].keep = kept
        # Such an id is good for one process only.
        preset.serve.warm = preset.index.calls


def _probes(query: ToolCall, tools: list[Tool], trial: Reading) -> dict[MinedKind, Probe]:
    """Structural questions go to the query tool as a bare name.

    Kinds that it is not meant for are not offered, since their score would pass for the whole server's.
    """
    names: dict[MinedKind, str] = {"definition": "{symbol}"}
    if trial.spans:
        names["source"] = "{symbol}"
        if not any(_FOLLOWS_CALLS.search(str(tool)) for tool in tools if tool["name"] != query.tool):
            names |= {"callers": "{symbol}", "callees": "{symbol}", "ambiguous_callers": "{qualified_symbol}"}
    written = query.model_dump_json()
    return {
        kind: Probe(calls=[ToolCall.model_validate_json(written.replace(QUERY, name))])
        for kind, name in names.items()
    }


def _adopt(preset: Preset, completed: Preset) -> None:
    preset.query, preset.probe, preset.index.files = completed.query, completed.probe, completed.index.files
    preset.serve.warm = completed.serve.warm
    preset.serve.reuse_connection = completed.serve.reuse_connection


def _spells_out_calls(run: Run) -> bool:
    """Whether replay has only fixed calls to make, and so needs no query."""
    lists = [target.questions for target in run.study.targets.values()]
    return not run.study.uses_model and all(
        isinstance(questions, list) and all(each.calls and not each.queries for each in questions)
        for questions in lists
    )
