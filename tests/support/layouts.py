"""The same source in the layouts that servers use. A chunk is a path, a first line and some lines."""

import json
from xml.sax.saxutils import escape, quoteattr


def fenced(chunks):
    return "".join(
        f"**`{path}`** — found\n\n```\n{_numbered(first, lines)}\n```\n\n" for path, first, lines in chunks
    )


def unnumbered_fences(chunks):
    return "".join(
        f"{rank}. {path}:{first}-{first + len(lines) - 1} (0.9)\n````text\n{_text(lines)}\n````\nNext:\n"
        for rank, (path, first, lines) in enumerate(chunks, 1)
    )


def json_then_text(chunks):
    hits = [
        {"content": _text(lines), "file": path, "range": {"start": first, "end": first + len(lines) - 1}}
        for path, first, lines in chunks
    ]
    return json.dumps({"hits": hits}, indent=2) + "\n\n---\nNext: ask for more."


def json_in_json(chunks):
    """Counted from 0."""
    hits = [
        {"relative_path": path, "start_line": first - 1, "body": _text(lines)}
        for path, first, lines in chunks
    ]
    return json.dumps({"result": json.dumps(hits)})


def fences_in_json(chunks):
    return json.dumps({"result": fenced(chunks)}, ensure_ascii=False)


def object_for_each_line(chunks):
    files = [
        {"path": path, "rows": [{"line": n, "text": line} for n, line in enumerate(lines, first)]}
        for path, first, lines in chunks
    ]
    return json.dumps(files)


def xml(chunks):
    return "".join(
        f'<hit path={quoteattr(path)} lines="{first}-{first + len(lines) - 1}">'
        f"<code>{escape(_text(lines))}</code></hit>"
        for path, first, lines in chunks
    )


def grep(chunks):
    return "\n--\n".join(
        "\n".join(f"{path}{'-:'[n % 2]}{n}{'-:'[n % 2]}{line}" for n, line in enumerate(lines, first))
        for path, first, lines in chunks
    )


def plain(chunks):
    return "".join(f"=== {path} (line {first}) ===\n{_text(lines)}\n\n" for path, first, lines in chunks)


def bars_and_crlf(chunks):
    text = "".join(f"File: {path}\n{_numbered(first, lines, ' | ')}\n" for path, first, lines in chunks)
    return text.replace("\n", "\r\n")


LAYOUTS = [
    fenced,
    unnumbered_fences,
    json_then_text,
    json_in_json,
    fences_in_json,
    object_for_each_line,
    xml,
    grep,
    plain,
    bars_and_crlf,
]


def _text(lines):
    return "\n".join(lines)


def _numbered(first, lines, separator="\t"):
    return _text(f"{number}{separator}{line}" for number, line in enumerate(lines, first))
