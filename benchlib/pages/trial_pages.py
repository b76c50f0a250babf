"""Gives an HTML report its trials' timelines: inside it, or on pages beside it when they would slow it."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import polars as pl

from benchlib.frames.numbers import plural
from benchlib.frames.results import Results
from benchlib.pages.rendering import whole_page
from benchlib.pages.tables import table
from benchlib.pages.text import code, link, note, say, stack, trial_anchor
from benchlib.pages.timelines import timeline_html
from benchlib.system.files import write_atomically

# What one page holds. A browser opens this much at once.
MAX_TRIALS = 250
MAX_CHARS = 6_000_000

_TRIAL_LINK = re.compile(r'<a class="trial" href="#([\w-]+)">(.*?)</a>', re.DOTALL)


def linked_trials(markup: str, trials: pl.DataFrame) -> pl.DataFrame:
    anchors = {anchor for anchor, _ in _TRIAL_LINK.findall(markup)}
    return trials.filter(
        pl.Series([trial_anchor(trial) in anchors for trial in trials["trial"]], dtype=pl.Boolean)
    )


def without_trial_links(body: str) -> str:
    return _TRIAL_LINK.sub(r"\2", body)


def with_timelines(body: str, results: Results, trials: pl.DataFrame, stem: Path) -> str:
    """`body` and a last section that opens each of `trials`. `stem` is the page's path, with no ending."""
    trials = results.shown(trials)
    addresses: dict[str, str] = {}
    index: list[dict[str, object]] = []
    for number, batch in enumerate(_batches(results, trials), 1):
        if number == 1 and len(batch) == trials.height:
            addresses = dict.fromkeys(map(trial_anchor, batch), "")
            body += say("## Timelines\n\nOpen a trial to see its calls in order, and then its answer.").html
            body += "\n".join(batch.values())
            continue
        name = f"{stem.name}_files/trials-{number}.html"
        back = note("{back}", back=link("Back to the report", f"../{stem.name}.html"))
        heading = stack(say("# Timelines, page {number}", number=number), back)
        write_atomically(stem.parent / name, whole_page(heading.html + "\n".join(batch.values())))
        addresses |= dict.fromkeys(map(trial_anchor, batch), quote(name))
        first, last = next(iter(batch)), next(reversed(batch))
        index.append({"Timelines": link(f"Page {number}", name), "From": code(first), "To": code(last)})
    if index:
        opening = "## Timelines\n\nThe timelines of {trials} are on pages of their own, in {folder}."
        body += say(opening, trials=plural(len(addresses), "trial"), folder=code(f"{stem.name}_files/")).html
        body += table(index, limit=None).html

    def relinked(found: re.Match[str]) -> str:
        anchor, label = found.groups()
        return f'<a href="{addresses[anchor]}#{anchor}">{label}</a>' if anchor in addresses else label

    return _TRIAL_LINK.sub(relinked, body)


def _batches(results: Results, trials: pl.DataFrame) -> Iterator[dict[str, str]]:
    """Timelines by trial, a page's worth at a time, so that memory does not grow with the run."""
    batch: dict[str, str] = {}
    size = 0
    for row in trials.iter_rows(named=True):
        shown = timeline_html(results, row)
        if not shown:
            continue
        if batch and (len(batch) == MAX_TRIALS or size + len(shown) > MAX_CHARS):
            yield batch
            batch, size = {}, 0
        batch[row["trial"]] = shown
        size += len(shown)
    if batch:
        yield batch
