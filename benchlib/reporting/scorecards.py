"""An arm's scorecard for one language. The answers are the agent's; every count is the transcript's."""

import re
from collections import Counter

from benchlib.parsers.answers import Answer, answers_in, self_contained, tally
from benchlib.parsers.transcripts.timeline import trial_timeline
from benchlib.reporting.text import escape_markdown, printable
from benchlib.study.questions import Question
from benchlib.study.records import COUNTED_STATUSES, IndexRecord
from benchlib.study.run import Run
from benchlib.study.schema import FILE_TOOLS, Target
from benchlib.study.source_counts import source_counts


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
