"""One trial as a timeline: each call with its input, result size and time, subagents nested, the answer."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
from IPython.display import HTML

from benchlib.frames import numbers
from benchlib.frames.results import Results
from benchlib.logs.events import MAIN, Call, Message
from benchlib.logs.timeline import Timeline
from benchlib.pages.page import TEMPLATES
from benchlib.pages.text import Rich, badge, escape_html, join, trial_anchor, trial_link
from benchlib.study.judgement import Judgement, stored_patch
from benchlib.system.errors import BenchlibError, suggest

# Longer texts are cut, and the timeline points to the transcript for the rest.
# A server's response is what is measured, so it counts as text.
MAX_RESULT_CHARS = 3_000
MAX_TEXT_CHARS = 100_000


def timeline(results: Results, trial: str) -> HTML:
    """One trial, opened, for a notebook."""
    rows = results.trials.filter(pl.col("trial") == trial)
    if rows.is_empty():
        raise BenchlibError(
            f'there is no trial "{trial}"; {suggest(trial, results.trials["trial"].head(50))}'
        )
    shown = timeline_html(results, rows.row(0, named=True), opened=True)
    body = f'<div class="tex2jax_ignore mathjax_ignore">{shown or "This trial has no transcript."}</div>'
    return HTML(f"<style>{timeline_style()}</style>{body}")


def timelines(trials: Results | pl.DataFrame) -> Rich:
    """Shows nothing, and has the report end with these trials' timelines, besides those that it links to."""
    frame = trials.trials if isinstance(trials, Results) else trials
    return join((trial_link(trial, "") for trial in frame["trial"]), "")


def timeline_style() -> str:
    return (TEMPLATES / "timeline.css").read_text(encoding="utf-8")


def timeline_html(results: Results, trial: Mapping[str, Any], opened: bool = False) -> str:
    """`trial` is a row of `results.trials`. Empty if it has no transcript."""
    if results.run is None and trial["trial"] not in results.files:
        return ""
    events = results.timeline(trial["trial"])
    status = "" if trial["status"] == "ok" else _badge(trial["status"])
    status += _badge("unresolved") if trial.get("resolved") == 0 else ""
    parts = [
        _labelled("Why it did not finish normally", trial["reason"]),
        _labelled("Prompt" if results.run else "First prompt", events.prompt),
        _Steps(events).of(MAIN),
        *(_patch_and_tests(results.run.trial_folder(trial["trial"])) if results.run else ()),
    ]
    if results.run is None:
        # A session's id is random, so its folder and day are added.
        day = trial["started_at"] and f"{trial['started_at']:%Y-%m-%d}"
        status += f"<small>{escape_html(' · '.join(filter(None, (trial['target'], day))))}</small>"
    # A link to the inner element makes the browser unfold the outer one.
    return (
        f'<details class="timeline"{" open" if opened else ""}>'
        f'<summary>{escape_html(trial["trial"])} {status}<span class="facts">{_facts(trial)}</span></summary>'
        f'<div class="steps" id="{trial_anchor(trial["trial"])}">{"".join(parts)}</div></details>'
    )


def _patch_and_tests(folder: Path) -> list[str]:
    patch, judgement = stored_patch(folder), Judgement.stored_in(folder)
    parts = [_labelled("Patch", "The agent changed nothing." if patch == "" else patch)]
    if judgement:
        parts.append(_labelled("Tests", "\n".join([judgement.reason or "All passed.", *judgement.failing])))
        parts.append(_labelled("The end of their output", judgement.output))
    return parts


class _Steps:
    def __init__(self, events: Timeline) -> None:
        self.events = events
        self.numbers = {call.id: number for number, call in enumerate(events.calls, 1)}
        self.unshown = events.threads
        self.prompts = list(dict.fromkeys(prompt for log in events.logs for prompt in log.later_prompts))
        times = [message.at for message in events.messages if message.at is not None]
        for call in events.calls:
            times += [] if call.at is None else [call.at, call.at + (call.duration_s or 0)]
        self.start, self.end = min(times, default=0), max(times, default=0)

    def of(self, thread: str) -> str:
        if thread not in self.unshown:
            return ""
        self.unshown.remove(thread)
        steps = self.events.steps(thread)
        shown = [self._call(step) if isinstance(step, Call) else _said(step) for step in steps]
        if thread == MAIN:
            shown = self._with_prompts_and_answer(steps, shown)
            # Subagents whose starting call is not in the log.
            while self.unshown:
                shown.insert(-1, self._subagent(self.unshown[0]))
        return "".join(shown)

    def _with_prompts_and_answer(self, steps: list[Message | Call], shown: list[str]) -> list[str]:
        """Each later prompt goes after the steps of the message that came before it."""
        order = {message.id: place for place, message in enumerate(self.events.messages)}
        places = [order.get(step.message_id if isinstance(step, Call) else step.id, -1) for step in steps]
        placed = list(zip(places, shown, strict=True))
        answer = _labelled("Answer", self.events.final_text)
        if steps and isinstance(steps[-1], Message) and steps[-1].text == self.events.final_text:
            placed[-1] = (places[-1], answer)
        else:
            placed.append((len(order), answer))
        placed += [(order.get(before, -1), _labelled("Prompt", text)) for before, text in self.prompts]
        return [html for _, html in sorted(placed, key=lambda item: item[0])]

    def _subagent(self, thread: str) -> str:
        label = f'<div class="label">Subagent {escape_html(thread)}</div>'
        return f'<div class="nested">{label}{self.of(thread)}</div>'

    def _call(self, call: Call) -> str:
        tool = call.tool.removeprefix(f"mcp__{call.server}__")
        failed = _badge("error") + " " if call.is_error else ""
        size = "no result" if call.result_chars is None else f"{call.result_chars:,} chars"
        body = _labelled(f"Input of {call.tool}", json.dumps(call.input, indent=1, ensure_ascii=False))
        body += _labelled("Result", call.result, MAX_TEXT_CHARS if call.server else MAX_RESULT_CHARS)
        return (
            f'<details class="step"><summary><span>{self.numbers[call.id]}</span> '
            f'<span class="call">{failed}<b>{escape_html(tool)}</b> {escape_html(self._gist(call))}</span>'
            f" <span>{size}</span> <span>{numbers.seconds(call.duration_s)}</span>{self._track(call)}"
            f"</summary>{body}</details>{self._subagent(call.subagent) if call.subagent else ''}"
        )

    def _gist(self, call: Call) -> str:
        gist = " · ".join(str(value)[:300] for value in call.input.values())
        return (gist.replace(f"{self.events.tree}/", "") if self.events.tree else gist)[:160]

    def _track(self, call: Call) -> str:
        """Where the call lies within the trial's time."""
        if call.at is None or self.end <= self.start:
            return ""
        whole = self.end - self.start
        left, width = min((call.at - self.start) / whole, 0.985), (call.duration_s or 0) / whole
        place = f"margin-left:{left:.1%};width:{width:.1%}"
        return f'<span class="track"><i class="{escape_html(call.kind)}" style="{place}"></i></span>'


def _facts(trial: Mapping[str, Any]) -> str:
    facts = [numbers.plural(trial["calls"], "call")] if trial["calls"] is not None else []
    is_partial = trial["output_is_lower_bound"]
    if trial["tokens"] is not None:
        facts.append(numbers.amount(numbers.plural(trial["tokens"], "token"), is_partial))
    if trial["cost_usd"] is not None:
        facts.append(numbers.amount(numbers.dollars(trial["cost_usd"]), is_partial, trial["notional_cost"]))
    if trial["duration_s"] is not None:
        facts.append(numbers.seconds(trial["duration_s"]))
    return " · ".join(facts)


def _badge(word: str) -> str:
    return badge(word).html.removeprefix("<p>").removesuffix("</p>")


def _said(message: Message) -> str:
    return f'<div class="said">{_clipped(message.text, MAX_TEXT_CHARS)}</div>'


def _labelled(label: str, text: str | None, limit: int = MAX_TEXT_CHARS) -> str:
    return f'<div class="label">{escape_html(label)}</div><pre>{_clipped(text, limit)}</pre>' if text else ""


def _clipped(text: str, limit: int) -> str:
    rest = (
        f"\n<i>… and {len(text) - limit:,} more characters, in the transcript</i>"
        if len(text) > limit
        else ""
    )
    return escape_html(text[:limit]) + rest
