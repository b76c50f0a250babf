"""The pages and scorecards in a language benchmark's `v<x>` folder."""

import json
import re
from collections import Counter
from typing import Any

import polars as pl
from markdown_it import MarkdownIt

from benchlib.frames.results import Results
from benchlib.logs.answers import Answer, answers_in, self_contained, tally
from benchlib.logs.timeline import trial_timeline
from benchlib.pages.method import build_version
from benchlib.pages.page import Page
from benchlib.pages.rendering import whole_page
from benchlib.pages.text import escape_markdown, link, note, printable
from benchlib.study.languages import source_counts
from benchlib.study.questions import Question
from benchlib.study.records import COUNTED_STATUSES, BuildRecord, IndexRecord, TreeRecord
from benchlib.study.run_folder import Run
from benchlib.study.schema import FILE_TOOLS, Study, Target
from benchlib.system.errors import BenchlibError, suggest


def scorecard(run: Run, target: str, arm: str, repeat: int, version: str, is_explorer: bool) -> str | None:
    """The scorecard of the counted attempts, the retry's if there was one. None if no attempt counts."""
    counted = {r.task: r for r in run.trials(target, arm, repeat) if r.status in COUNTED_STATUSES}
    if not counted:
        return None
    blocks: list[str] = []
    answers: list[Answer] = []
    calls: Counter[str] = Counter()
    for task in run.tasks(target):
        if task.id not in counted:
            continue
        timeline = trial_timeline(run, counted[task.id])
        # benchlib asks for the Explore subagent, so the call that starts it is not counted.
        tools = [call.tool for call in timeline.calls if not (timeline.delegated and call.kind == "subagent")]
        calls.update(tools)
        asked = {question.id: question for question in task.questions}
        for answer in answers_in(timeline.final_text, list(asked), rated=True).answers:
            answers.append(answer)
            own_calls = len(tools) if len(asked) == 1 else None
            blocks.append(_block(asked[answer.question], answer, is_explorer, own_calls))
    summary = _summary(run.questions(target), answers, calls, is_explorer)
    return (
        "\n\n".join([_header(run, target, arm, version, is_explorer), "---", *blocks, "---", summary]) + "\n"
    )


def repository(target: Target) -> str:
    """`go-chi/chi` for a git URL, a package as it is written, and only the name of a local folder."""
    source = (target.source or "").rstrip("/")
    if source.startswith(("npm:", "pypi:")):
        return source
    if remote := re.fullmatch(r"(?:(?:https?|ssh|git)://[^/]+/|[\w.-]+@[\w.-]+:)(.+)", source):
        return remote[1].removesuffix(".git")
    return source.rpartition("/")[2]


def _header(run: Run, target: str, arm: str, version: str, is_explorer: bool) -> str:
    settings, index = run.study.targets[target], run.find(IndexRecord, target, arm)
    facts = {"Repo": escape_markdown(repository(settings)), "LOC": source_counts(run, target).loc}
    if not is_explorer:
        facts |= {"Nodes": index.nodes if index else None, "Edges": index.edges if index else None}
    side = "Explorer" if is_explorer else "MCP"
    line = " | ".join(f"{name}: {'-' if value is None else value}" for name, value in facts.items())
    return f"# {escape_markdown(settings.language or target)} — {side} Benchmark ({version})\n{line}"


def _block(question: Question, answer: Answer, is_explorer: bool, calls: int | None) -> str:
    lines = [f"### {question.id}: {escape_markdown(question.tag or question.text)}"]
    if is_explorer:
        lines.append(f"**Tool calls used**: {'not measured' if calls is None else calls}")
    text = self_contained(printable(answer.text))
    # A list, a table or a fence is markup only at the start of a line.
    lines.append(f"**Answer**:\n{text}\n" if "\n" in text else f"**Answer**: {text}")
    lines.append(f"**Confidence**: {answer.confidence or 'not given'}")
    if not is_explorer:
        said = {True: "yes", False: "no", None: "not given"}
        lines.append(f"**Zero results**: {said[answer.zero_results]}")
    return "\n".join(lines)


def _summary(questions: list[Question], answers: list[Answer], calls: Counter[str], is_explorer: bool) -> str:
    found = tally(answers, len(questions))
    overall = f"**Overall**: {found.high} HIGH, {found.medium} MEDIUM, {found.low} LOW"
    lines = [overall + ("." if is_explorer else f", {found.zero_results} zero-result answers.")]
    if is_explorer:
        by_tool = ", ".join(f"{tool}: {calls[tool]}" for tool in FILE_TOOLS)
        lines.append(f"**Total tool calls**: {calls.total()} ({by_tool})")
    answered = {answer.question for answer in answers}
    missing = [question.id for question in questions if question.id not in answered]
    gap = f"; it left out {', '.join(missing)}" if missing else ""
    sentence = f"The agent answered {len(answers)} of {len(questions)} questions, and its tool calls came to"
    return "\n".join(["## Summary Scorecard", *lines, f"{sentence} {calls.total()}{gap}."])


# A scorecard quotes a model, so its HTML, links and images stay text.
_SCORECARD_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable(["link", "image", "autolink"])


def explorer_arm(study: Study) -> str | None:
    """The arm that the others are compared with: one with no server if there is any, else the baseline."""
    plain = [name for name, arm in study.arms.items() if not arm.has_server]
    if plain:
        return study.baseline_arm if study.baseline_arm in plain else plain[0]
    return study.baseline_arm if len(study.arms) > 1 else None


def mcp_arms(study: Study) -> list[str]:
    return [name for name in study.arms if name != explorer_arm(study)]


def language_arms(results: Results, arm: str | None = None) -> dict[str, str]:
    """The arms that one folder compares, as `mcp` and `exp`. A study with one arm lacks one of them."""
    if results.run is None or results.run.study.kind != "languages":
        raise BenchlibError(f"{results.path} is not a run of a language benchmark")
    choices = mcp_arms(results.run.study)
    if arm is not None and arm not in choices:
        raise BenchlibError(f'"{arm}" is no MCP arm of this run; {suggest(arm, choices)}')
    arms = {"mcp": arm or next(iter(choices), None), "exp": explorer_arm(results.run.study)}
    return {side: name for side, name in arms.items() if name}


def listed_languages(run: Run, only: str = "") -> pl.DataFrame:
    """What the study says of each language, and the `fetch_error` of its repository."""
    if only and only not in run.study.targets:
        raise BenchlibError(f'the run has no language "{only}"; {suggest(only, run.study.targets)}')
    rows = []
    for name in [only] if only else run.study.targets:
        target, tree = run.study.targets[name], run.find(TreeRecord, name)
        rows.append((name, target.language or name, target.group, repository(target), tree and tree.error))
    columns = dict.fromkeys(("target", "language", "group", "repository", "fetch_error"), pl.String)
    return pl.DataFrame(rows, schema=columns, orient="row")


def version(run: Run, arm: str | None) -> str:
    """`v` and the study's label, or else what is known of the server's build."""
    build = run.find(BuildRecord, arm) if arm else None
    label = (
        run.study.label or (build and (build_version(run, build) or (build.commit or build.hash)[:8])) or "0"
    )
    return "v" + re.sub(r"^v(?=\d)", "", re.sub(r"[^\w.+-]+", "-", label))


def folders(run: Run) -> dict[str, str | None]:
    """Each folder's name, and its MCP arm."""
    arms = mcp_arms(run.study)
    if len(arms) < 2:
        return {version(run, next(iter(arms), None)): next(iter(arms), None)}
    return {f"{version(run, arm)}-{arm}": arm for arm in arms}


def pages(run: Run) -> list[Page]:
    found = []
    for folder, arm in folders(run).items():
        found.append(Page("report_languages", f"{folder}/SUMMARY", {"arm": arm}, targets=()))
        found += [
            Page("report_language", f"{folder}/{target}", {"arm": arm, "target": target}, targets=(target,))
            for target in run.study.targets
        ]
        if arm:
            found.append(
                Page("report_improvements", f"{folder}/IMPROVEMENTS", {"arm": arm}, targets=(), private=True)
            )
    return found


def files(run: Run, public: bool) -> dict[str, str]:
    """The index's files and the scorecards, by path. Scorecards quote source, so they are never public."""
    found: dict[str, str] = {}
    for folder, arm in folders(run).items():
        for target in run.study.targets:
            if arm:
                texts = _index_files(run, target, arm, public)
                found |= {f"{folder}/{target}/{name}": text for name, text in texts.items()}
            if not public:
                found |= _scorecards(run, folder, target, arm)
    return found


def _scorecards(run: Run, folder: str, target: str, mcp: str | None) -> dict[str, str]:
    found = {}
    for side, arm in (("mcp", mcp), ("explorer", explorer_arm(run.study))):
        for repeat in range(1, run.manifest.rounds + 1):
            if arm and (text := scorecard(run, target, arm, repeat, version(run, mcp), side == "explorer")):
                place = folder if repeat == 1 else f"{folder}/round-{repeat}"
                found[f"{place}/{target}-{side}.md"] = text
                back = link("Back to the language's page", f"{'../' * (repeat > 1)}{target}.md")
                body = note("{back}", back=back).html + _SCORECARD_MARKDOWN.render(text)
                found[f"{place}/{target}-{side}.html"] = whole_page(body)
    return found


def _index_files(run: Run, target: str, arm: str, public: bool) -> dict[str, str]:
    """Seven small files, for shell scripts. A figure that is not known has no file."""
    index = run.find(IndexRecord, target, arm)
    if index is None:
        return {}
    counts = source_counts(run, target)
    report: dict[str, Any] = {
        "project": target,
        "server": run.manifest.presets[arm].name,
        "status": "failed" if index.error else "indexed",
        **index.model_dump(include={"index_ms", "nodes", "edges"}),
        **counts.model_dump(exclude={"target"}),
    }
    if not public:
        report |= {"error": index.error, "response": _as_json(index.output)}
    figures = {
        "loc": counts.loc,
        "file-count": counts.files,
        "index-time": None if index.index_ms is None else round(index.index_ms),
        "project": target,
        "nodes": index.nodes,
        "edges": index.edges,
    }
    return {
        "00-index.json": json.dumps(report, indent=1) + "\n",
        **{f"{name}.txt": f"{value}\n" for name, value in figures.items() if value is not None},
    }


def _as_json(output: str) -> Any:
    try:
        return json.loads(output)
    except (ValueError, RecursionError):
        return output
