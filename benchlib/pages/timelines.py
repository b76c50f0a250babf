"""One trial as a timeline: each call with its input, result size and time, subagents nested, the answer."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import polars as pl
from IPython.display import HTML

from benchlib.frames import numbers
from benchlib.frames.results import Results
from benchlib.logs.events import MAIN, Call, Message
from benchlib.logs.timeline import Timeline
from benchlib.pages.page import TEMPLATES, template
from benchlib.pages.text import Rich, join, printable, tone_of, trial_anchor, trial_link
from benchlib.study.judgement import Judgement, stored_patch
from benchlib.system.errors import BenchlibError, suggest


class _Labelled(NamedTuple):
    label: str
    text: str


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
    folder = results.run and results.run.trial_folder(trial["trial"])
    times = [message.at for message in events.messages if message.at is not None]
    for call in events.calls:
        times += [] if call.at is None else [call.at, call.at + (call.duration_s or 0)]
    shown = template("timeline.html.j2").render(
        trial=trial,
        anchor=trial_anchor(trial["trial"]),
        facts=_facts(trial),
        opened=opened,
        is_run=results.run is not None,
        prompt=events.prompt,
        main=_with_prompts_and_answer(events),
        threads={thread: events.steps(thread) for thread in events.threads[1:]},
        call_numbers={call.id: number for number, call in enumerate(events.calls, 1)},
        start=min(times, default=0),
        seconds=max(times, default=0) - min(times, default=0),
        patch=folder and stored_patch(folder),
        judgement=folder and Judgement.stored_in(folder),
        gist=partial(_gist, tree=events.tree),
        as_json=partial(json.dumps, indent=1, ensure_ascii=False),
        numbers=numbers,
        tone_of=tone_of,
    )
    return printable(shown)


def _with_prompts_and_answer(events: Timeline) -> list[Message | Call | _Labelled]:
    """The main thread's steps. Each later prompt goes after those of the message that came before it."""
    order = {message.id: place for place, message in enumerate(events.messages)}
    placed: list[tuple[int, Message | Call | _Labelled]] = [
        (order.get(step.message_id if isinstance(step, Call) else step.id, -1), step)
        for step in events.steps(MAIN)
    ]
    is_said = placed and isinstance(last := placed[-1][1], Message) and last.text == events.final_text
    placed.append((placed.pop()[0] if is_said else len(order), _Labelled("Answer", events.final_text)))
    prompts = dict.fromkeys(prompt for log in events.logs for prompt in log.later_prompts)
    placed += [(order.get(before, -1), _Labelled("Prompt", text)) for before, text in prompts]
    return [step for _, step in sorted(placed, key=lambda item: item[0])]


def _gist(call: Call, tree: str | None) -> str:
    gist = " · ".join(str(value)[:300] for value in call.input.values())
    return (gist.replace(f"{tree}/", "") if tree else gist)[:160]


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
