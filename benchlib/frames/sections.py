"""The envelope as rows: each file in a server's responses, and a trial's totals."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from benchlib.logs.timeline import Timeline, deliveries
from benchlib.study.answer_keys import answer_files, is_answer
from benchlib.system.files import matches

if TYPE_CHECKING:
    import polars as pl

# A stub is too little to work from: at most this many lines, and at most this fraction of its file.
STUB_LINES = 30
STUB_FRACTION = 0.25
# Servers drop the blank lines at a file's end, and a run knows only how many lines there were.
TRAILING_BLANK_LINES = 2


def parse_envelope(text: str) -> "pl.DataFrame":
    """The files in one server response: `path`, `chars`, `code_chars`, `lines` and `render`.

    `render` is null where only the file's length could tell.
    """
    # Late, because workers that read logs use the rest of this module and do without polars.
    from benchlib.frames import frame_schema

    text = text.removeprefix("\ufeff").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if text.count("\r\n") == text.count("\n"):
        # Saved on Windows. A file's own CRLFs are only on some lines, and count.
        text = text.replace("\r\n", "\n")
    rows = map(asdict, deliveries(text))
    return frame_schema.frame("sections", rows).select("path", "chars", "code_chars", "lines", "render")


def render_of(hint: str | None, lines: int, file_lines: int | None) -> str | None:
    """`whole`, `clusters` or `stub`, from what the text shows (`hint`) and the lines of section and file."""
    if hint in ("stub", "whole") or file_lines is None:
        return hint
    if hint is None and lines >= file_lines - min(TRAILING_BLANK_LINES, file_lines // 10):
        return "whole"
    return "stub" if lines <= min(STUB_LINES, file_lines * STUB_FRACTION) else "clusters"


def section_rows(
    timeline: Timeline, file_lines: Mapping[str, int | None], answer: Sequence[str], generated: Sequence[str]
) -> Iterator[dict[str, Any]]:
    for call in timeline.calls:
        for section in call.sections:
            path = timeline.relative(section.path)
            yield asdict(section) | {
                "call_id": call.id,
                "path": path,
                "render": render_of(section.render, section.lines, file_lines.get(path)),
                "is_answer": is_answer(path, answer) if answer else None,
                "is_generated": matches(path, generated) if generated else None,
            }


def envelope_columns(timeline: Timeline, rows: list[dict[str, Any]], answer: Sequence[str]) -> dict[str, Any]:
    """The columns of `trials` for a trial that had a server. `rows` are its `section_rows`."""
    missed = sum(not any(is_answer(row["path"], file) for row in rows) for file in answer_files(answer))
    calls = [call for call in timeline.calls if call.kind == "server"]
    answered = [call for call in calls if call.is_error is False]
    columns: dict[str, Any] = {
        "envelope_chars": sum(row["chars"] for row in rows),
        "answers_missed": missed if answer else None,
        "failed_calls": sum(bool(call.is_error) for call in calls),
        "empty_calls": sum(c.reading.is_empty if c.reading else not c.result_chars for c in answered),
    }
    if not timeline.verified:
        return columns
    readings = [call.reading for call in answered if call.reading]
    lines: dict[str, set[int]] = {}
    for span in (span for reading in readings for span in reading.spans):
        lines.setdefault(span.path, set()).update(span.lines)
    in_answer = sum(len(lines[path]) for path in lines if is_answer(path, answer))
    return columns | {
        "delivered_lines": sum(map(len, lines.values())),
        "answer_lines": in_answer if answer else None,
        "wrong_lines": sum(reading.wrong_lines for reading in readings),
    }
