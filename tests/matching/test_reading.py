import json
import random
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchlib.matching.envelope import read_sections
from benchlib.matching.line_index import index_of
from benchlib.matching.reader import MAX_RESPONSE_CHARS, ROOT_CHARS, read_response
from benchlib.structure.hits import hits_in
from benchlib.study.presets import Preset
from benchlib.study.schema import Target
from benchlib.trees.pinned import fetch_tree
from tests.support import layouts
from tests.support.layouts import LAYOUTS, fenced
from tests.support.real import require
from tests.support.studies import EXPRESS, write_files

VIEW = """\
var path = require('lib/util.js');

function lookup(name) {
  if (name && name.length < 9) {
    return path.join("views", name);
  }
}

function render(options) {
  if (options.cache) {
    return {"cached": ["yes"]};
  }
}
"""
UTIL = "exports.join = function (a, b) {\n  if (a) {\n    return a + '/' + b; // café\n  }\n}\n"
GUIDE = "# Guide\n\nSee lib/view.js:3\n```js\nrender({ cache: true });\n```\n\nThat is all there is to it.\n"
FILES = {
    "lib/view.js": VIEW,
    "lib/util.js": UTIL,
    "copy/util.js": UTIL,
    "docs/my guide (2).md": GUIDE,
    "package.json": json.dumps({"name": "views", "files": ["lib/view.js"], "private": True}, indent=2),
    unicodedata.normalize(
        "NFD", "lib/café.js"
    ): "module.exports = 'an espresso';\nconsole.log('is served');\n",
    "empty.js": "",
}


def chunk(path, first, last):
    return path, first, FILES[path].split("\n")[first - 1 : last]


CHUNKS = [
    chunk("lib/view.js", 9, 13),
    chunk("lib/util.js", 1, 5),
    chunk("docs/my guide (2).md", 1, 8),
    chunk("package.json", 1, 7),
    chunk("lib/view.js", 1, 4),
]
WHOLE = [chunk("lib/view.js", 1, 13)]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return index_of(write_files(tmp_path_factory.mktemp("tree"), FILES))


def spans(reading):
    return [(span.path, span.first, span.last) for span in reading.spans]


def faults(reading):
    return {wrong.kind for wrong in reading.wrong}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_delivers_the_same_lines(index, layout):
    text = layout(CHUNKS)
    reading = read_response(text, index)
    assert spans(reading) == [(path, first, first + len(lines) - 1) for path, first, lines in CHUNKS]
    assert reading.wrong == []
    assert {
        (section.path, section.render) for section in reading.sections if section.path != "lib/view.js"
    } == {(path, "whole") for path, _, _ in CHUNKS[1:4]}
    arrival = reading.spans[0].arrivals[0]
    assert text[:arrival].rstrip().endswith("function render(options) {")


@pytest.mark.parametrize(
    "layout", [fenced, layouts.unnumbered_fences, layouts.json_then_text, layouts.bars_and_crlf]
)
@pytest.mark.parametrize(
    ("spoil", "kind", "delivered"),
    [
        (lambda path, first, lines: (path, first, ["xxxx"] * len(lines)), "wrong text", 0),
        (
            lambda path, first, lines: (path, first, [*lines[:4], "    return old;", *lines[5:]]),
            "wrong text",
            12,
        ),
        (lambda path, first, lines: (path, first + 7, lines), "wrong numbers", 13),
        (lambda path, first, lines: (path, first + 1, lines), "wrong numbers", 13),
        (lambda path, first, lines: ("lib/util.js", first, lines), "wrong path", 13),
        (lambda path, first, lines: (path, first, [line.strip() for line in lines]), "lost indentation", 13),
    ],
)
def test_wrong_source_is_found_in_any_layout(index, layout, spoil, kind, delivered):
    reading = read_response(layout([spoil(*WHOLE[0])]), index)
    assert kind in faults(reading)
    assert reading.delivered_lines == delivered


def rows(form, chunks):
    return "\n".join(
        form.format(path=path, n=n, line=line)
        for path, first, lines in chunks
        for n, line in enumerate(lines, first)
    )


@pytest.mark.parametrize(
    "form",
    [
        "{n}. {line}",
        "[{n}] {line}",
        "line {n}: {line}",
        "> {line}",
        '<l n="{n}">{line}</l>',
        "{path}\t{n}\t{line}",
    ],
)
def test_other_margins(index, form):
    reading = read_response(f"lib/view.js:1\n{rows(form, WHOLE)}", index)
    assert (
        [line for span in reading.spans for line in span.lines if WHOLE[0][2][line - 1]],
        reading.wrong,
    ) == (
        [n for n, line in enumerate(WHOLE[0][2], 1) if line],
        [],
    )


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        (layouts.grep([("lib/view.js", 6, WHOLE[0][2])]), {"wrong numbers"}),
        (layouts.grep(WHOLE).replace("options.cache", "options.stale"), {"wrong text"}),
        (layouts.grep([("lib/view.js", 1, [line.strip() for line in WHOLE[0][2]])]), set()),
        ("lib/view.js\n" + rows("{n:4} {line}", [("lib/view.js", 6, WHOLE[0][2])]), {"wrong numbers"}),
        (layouts.plain([("old/lib/view.js", *WHOLE[0][1:])]), {"wrong path"}),
    ],
)
def test_wrong_source_with_no_fence(index, text, kinds):
    wrong = sorted(read_response(text, index).wrong, key=lambda each: each.lines)
    assert {each.kind for each in wrong[-1:]} == kinds


@pytest.mark.parametrize(
    "text",
    [
        f'<file path="lib/view.js">\n{VIEW}</file>\n<file path="copy/util.js">\n{UTIL}</file>'.replace(
            "\n", "\r\n"
        ),
        f"Results for lib/util.js:\n```js\n// lib/view.js\n{VIEW}```\n```js\n// copy/util.js\n{UTIL}```",
    ],
)
def test_a_header_in_a_tag_or_inside_a_fence_names_its_file(index, text):
    reading = read_response(text, index)
    assert (spans(reading), reading.wrong) == ([("lib/view.js", 1, 13), ("copy/util.js", 1, 5)], [])


def test_bare_headers_are_claims_where_source_mostly_follows_them(index):
    def under(*paths):
        return "\n".join(f"{path}\n{text}" for path, text in zip(paths, (VIEW, UTIL, VIEW), strict=True))

    sound = under("lib/view.js", "lib/util.js", "lib/view.js")
    made_up = "".join(f"const invented{n} = {n};\n" for n in range(6))
    assert faults(read_response(sound, index)) == set()
    assert faults(read_response(under("package.json", "lib/util.js", "package.json"), index)) == {
        "wrong path"
    }
    assert faults(read_response(f"{sound}\npackage.json\n{made_up}", index)) == {"wrong text"}
    assert faults(read_response(f"{sound}\nOn `package.json`:\n{made_up}", index)) == set()
    footers = "".join(f"{FILES[path]}-- {path}\n" for path in ("lib/view.js", "lib/util.js") * 2)
    assert faults(read_response(footers, index)) == set()


def test_a_header_that_lists_many_other_files_still_names_its_own(index):
    header = "**lib/view.js** · used by: " + ", ".join(["lib/util.js", "copy/util.js"] * 6)
    assert read_response(f"{header}\n\n" + rows("{n}\t{line}", WHOLE), index).wrong == []


def test_an_outline_may_drop_indentation(index):
    lines = rows("{n}\t{line}", [("lib/view.js", 1, [line.strip() for line in WHOLE[0][2]])])
    for note, kinds in ((" — view", {"lost indentation"}), (" — view · skeleton", set())):
        assert faults(read_response(f"**`lib/view.js`**{note}\n\n```js\n{lines}\n```\n", index)) == kinds


def test_rows_of_one_file_do_not_run_on_into_its_copy(index):
    text = rows("{path}:{n}:{line}", [chunk("lib/util.js", 1, 2), chunk("copy/util.js", 3, 5)])
    assert spans(read_response(text, index)) == [("lib/util.js", 1, 2), ("copy/util.js", 3, 5)]


def test_a_stale_line_is_shown_beside_the_real_one_and_is_no_part_of_the_section(index):
    sound = read_response(fenced(WHOLE), index)
    stale = read_response(fenced(WHOLE).replace("options.cache", "options.stale"), index)
    [wrong] = stale.wrong
    assert (wrong.path, wrong.line, wrong.lines) == ("lib/view.js", 10, 1)
    assert (wrong.sent, wrong.real) == ("  if (options.stale) {", "  if (options.cache) {")
    assert (sound.sections[0].render, stale.sections[0].render) == ("whole", "clusters")
    assert stale.sections[0].chars == sound.sections[0].chars - len("10\t  if (options.stale) {\n")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("**`lib/view.js`**\n```js\n```\n", "empty"),
        ("**`lib/view.js`**\n```js\n3\t\n4\t\n5\t\n```\n", "wrong text"),
        (fenced([("lib/gone.js", 1, ["var deleted = true;"])]), "wrong path"),
        (fenced([("src/lib/view.js", *WHOLE[0][1:])]), "wrong path"),
        (fenced([("lib/view.js", 0, WHOLE[0][2])]), "wrong numbers"),
        (fenced([("lib/view.js", 14, ["past.the(end);"])]), "wrong text"),
        (fenced(WHOLE).replace("lib/view.js", "found"), "no path"),
        (layouts.plain(WHOLE).replace("options.cache", "options.stale"), "wrong text"),
        (layouts.plain([("lib/util.js", *WHOLE[0][1:])]), "wrong path"),
    ],
)
def test_other_wrong_source(index, text, kind):
    assert max(read_response(text, index).wrong, key=lambda wrong: wrong.lines).kind == kind


@pytest.mark.parametrize(
    ("old", "new", "delivered"),
    [
        ("function lookup(name) {", "function lookup(name) { // called by render", 13),
        ('path.join("views", name);', "path.jo…", 12),
        ("7\t}\n", "7\t}\n... (gap) ...\n// 2 callers\n", 13),
        ("  ", "\t", 13),
        ("lib/view.js`", "/srv/elsewhere/lib/view.js`", 13),
        ("lib/view.js`", "view.js`", 13),
        ("13\t}\n```\n\n", "13\t", 12),
    ],
)
def test_comments_cuts_and_other_paths_to_the_file_are_not_wrong(index, old, new, delivered):
    reading = read_response(fenced(WHOLE).replace(old, new), index)
    assert (reading.wrong, reading.delivered_lines) == ([], delivered)


@pytest.mark.parametrize(
    "text",
    [
        "To test lib/view.js, run:\n```sh\nnpm test -- --grep lookup\n```\n",
        "About lib/view.js\n1: it looks up\n2: it renders\n3: it caches\n",
        "**`empty.js`**\n```js\n```\n",
        '{"file": "lib/view.js", "line": 3, "text": "lookup is never used", "source": "linter"}',
        '{"kind": "CALLS", "source": "lib/view.js::lookup()", "file_path": "lib/view.js", "line": 3}',
        '{"file": "lib/view.js", "line": 3, "code": "E001", "reason_code": "names_other_symbol"}',
    ],
)
def test_prose_about_a_file_is_not_source(index, text):
    reading = read_response(text, index)
    assert (reading.wrong, reading.spans) == ([], [])


def test_too_little_evidence_credits_nobody(index):
    assert spans(read_response(UTIL, index)) == []
    assert spans(read_response("function lookup(name) {", index)) == []
    assert spans(read_response(UTIL, index, arguments={"file": "copy/util.js"})) == [("copy/util.js", 1, 5)]
    assert spans(read_response(VIEW, index)) == [("lib/view.js", 1, 13)]
    lines = [line for line in VIEW.split("\n") if line]
    assert read_response("lib/view.js\n" + "\n".join(reversed(lines)), index).delivered_lines <= 2


def test_lines_whose_ends_became_spaces(index):
    text = json.dumps({"filePath": "lib/view.js", "content": " ".join(VIEW.split("\n")[2:7])})
    assert spans(read_response(text, index)) == [("lib/view.js", 3, 7)]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_name_matches_however_its_accents_are_stored(index, form):
    name = unicodedata.normalize(form, "lib/café.js")
    reading = read_response(f"{name}:2:console.log('is served');", index)
    assert spans(reading) == [(unicodedata.normalize("NFD", name), 2, 2)]


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("- `lookup` (lib/view.js:3) calls /srv/app/lib/util.js#L1-L5", [(3, None), (1, 5)]),
        ("File: lib/view.js\nLines: 3-7", [(3, 7)]),
        ("lib/view.js:\n  lookup Function 3-7\n  render Function 9-13", [(3, 7), (9, 13)]),
        ('[{"line_end": 7, "line_start": 3, "file_path": "/srv/app/lib/view.js"}]', [(3, 7)]),
        ('{"lib/view.js": [{"name": "lookup", "location": {"start_line": 3}}]}', [(3, None)]),
        ('{"file": "lib/view.js", "lines": [3, 7]}', [(3, 7)]),
        ('{"files": ["lib/view.js"], "cut": "sho', [(None, None)]),
        ("old/lib/view.js:3, lib/view.js.map and /srv/app/old/lib/view.js", []),
    ],
)
def test_places(index, text, places):
    reading = read_response(text, index, "/srv/app")
    assert [(place.line, place.end_line) for place in reading.places] == places


def test_echoing_the_question_is_an_empty_response(index):
    assert read_response(
        "Nothing found for lib/view.js", index, arguments={"query": "in lib/view.js"}
    ).is_empty


def test_the_root_counts_at_a_fixed_length(index):
    readings = [
        read_response(fenced([(f"{root}/{path}", *rest) for path, *rest in CHUNKS]), index, root)
        for root in ("/a", "/" + "r" * (ROOT_CHARS - 1), "/a very/long" * 20)
    ]
    assert len({(reading.chars, *reading.spans[-1].arrivals) for reading in readings}) == 1


def test_a_response_past_the_limit_is_refused(index):
    reading = read_response("x" * (MAX_RESPONSE_CHARS + 1), index)
    assert "at most 4,000,000" in reading.refused
    assert not reading.is_empty
    assert "at most 200,000" in read_response("}\n" * 200_001, index).refused


@given(st.sampled_from(LAYOUTS), st.randoms(use_true_random=False))
def test_a_damaged_response_never_delivers_a_line_that_it_lacks(index, layout, chance: random.Random):
    parts = re.split(r"(\W)", layout(CHUNKS))
    for _ in range(chance.randint(1, 8)):
        parts[chance.randrange(len(parts))] = chance.choice(
            ["", '"', "{", "]", "\n", "```", "\\", "0", "\ud800"]
        )
    text = "".join(parts[: chance.randint(0, len(parts) * 2)])
    for span in read_response(text, index).spans:
        words = re.findall(r"[a-z]{5,}", "\n".join(FILES[span.path].split("\n")[span.first - 1 : span.last]))
        assert all(word in re.sub(r"\s", "", text) for word in words)


@pytest.mark.slow
def test_recorded_responses_of_real_servers(shared):
    require("npm")
    sources = {"express": EXPRESS, "httpie": "pypi:httpie==3.2.4"}
    trees = {name: index_of(fetch_tree(Target(source=source)).path) for name, source in sources.items()}
    responses = shared / "data/responses"
    files = sorted(responses.glob("codegraph-*/[eh]*.md"))
    assert len(files) == 11
    for file in files:
        reading = read_response(file.read_text(), trees[file.name.split("-")[0]])
        assert reading.wrong == []
        assert [(each.path, each.chars, each.code_chars, each.lines) for each in reading.sections] == [
            (each.path, each.chars, each.code_chars, len(each.lines))
            for each in read_sections(file.read_text())
        ]
    for name in ("gitnexus/context.txt", "serena/find_symbol.json", "jcodemunch/symbol_source.json"):
        reading = read_response((responses / name).read_text(), trees["httpie"])
        assert (spans(reading), reading.wrong) == ([("httpie/client.py", 187, 189)], [])
    references = read_response(
        (responses / "serena/find_referencing_symbols.json").read_text(), trees["httpie"]
    )
    assert spans(references) == [("httpie/client.py", 60, 61)]


def test_a_line_whose_secret_was_starred_out_is_delivered(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "invented-4711")
    lines = ["def connect(host):", "    client = Client(host, 'invented-4711')", "    return client.open()"]
    text = layouts.grep([("a.py", 1, lines)]).replace("invented-4711", "*" * 13)
    reading = read_response(text, index_of(write_files(tmp_path, {"a.py": "\n".join(lines)})))
    assert (reading.delivered_lines, reading.wrong) == (3, [])


@pytest.mark.parametrize("layout", [layouts.grep, layouts.json_then_text, layouts.plain])
def test_a_probe_with_no_rule_gets_each_lines_own_text(tmp_path, layout):
    lines = ["def show(value):", '    print(dumps(value), end="\\n")', "    return value"]
    text = layout([("a.py", 1, lines)])
    reading = read_response(text, index_of(write_files(tmp_path, {"a.py": "\n".join(lines)})))
    preset = Preset(name="p", probe={"callers": {"calls": [{"tool": "find"}]}})
    hits = hits_in(text, reading, "callers", preset, None, "a.py")
    assert [(hit.line, "dumps" in hit.code) for hit in hits] == [(1, False), (2, True), (3, False)]
