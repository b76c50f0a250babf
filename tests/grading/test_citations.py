import json
import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchlib.grading.citations.check import (
    MAX_ANSWER_CHARS,
    MAX_SEARCHED_FILES,
    SCHEMA,
    CitationChecker,
    check_citations,
)
from benchlib.grading.source_grades import source_grade
from benchlib.grading.submissions import Submission
from benchlib.study.questions import Question
from benchlib.system.errors import BenchlibError

GAP = "\n" * 40
FILES = {
    # Shape is at line 2, grow_by from 3 to 35, and make_shape at 76.
    "src/shapes.py": "import requests\nclass Shape:\n    def grow_by(self, amount):\n"
    + "        self.size += amount\n" * 32
    + GAP
    + "def make_shape():\n    return Shape().grow_by(1)\n"
    + GAP
    + "# old_name was here\n",
    "src/util.py": "def clamp(x):\n    return x\n",
    "tests/util.py": "def fixture_dir():\n    pass\n",
    "app/[id]/page.tsx": "export function Page() {}\n",
    "my docs/tool.rb": "def empty?\nend\n",
    "Main.lean": "def double (n : Nat) :=\n  n + n\n" + GAP + "def triple := 3\n",
}


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for path, text in FILES.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return CitationChecker(root)


def verdicts(checker, text):
    return [row.verdict for row in checker.citations(text)]


STYLES = [
    "`{symbol}` is defined in `{path}:{line}`.",
    "The function {symbol} is defined in {path} at line {line}.",
    "**`{symbol}()`** ({path}, lines {line}-{line})",
    "`{symbol}` is on line {line} of `{path}`",
    "- {path}:{line} — `{symbol}`",
    "`{path}:{line}` defines the method `{symbol}`, which is short.",
    "In `{path}`, `{symbol}` (line {line}) does the work.",
    "[`{symbol}`]({path}#L{line})",
    "`{symbol}` → {path}:{line}",
    "| Function | File | Line |\n|---|---|---|\n| {symbol} | `{path}` | {line} |",
    "Where | What\n--- | ---\n{path}:{line} | `{symbol}`",
    'Here:\n```json\n{{"hits": [{{"name": "{symbol}", "filePath": "{path}", "startLine": {line}}}]}}\n```',
    '{{"file": "{path}", "chain": [{{"method": "{symbol}", "line": "{line}"}}]}}',
]


@pytest.mark.parametrize("style", STYLES)
def test_each_way_of_citing_is_confirmed_when_true_and_wrong_when_corrupted(checker, style):
    true = {"symbol": "make_shape", "path": "src/shapes.py", "line": 76}
    rows = checker.citations(style.format(**true))
    assert {row.verdict for row in rows} == {"confirmed"}
    assert ("src/shapes.py", 76, "make_shape") in [(row.path, row.line, row.symbol) for row in rows]
    for change in (
        {"path": "src/circles.py"},
        {"symbol": "make_circle"},
        {"path": "src/util.py", "line": 1},
        {"line": 50},
        {"line": 5000},
    ):
        assert "wrong" in verdicts(checker, style.format(**true | change)), change


@pytest.mark.parametrize(
    "text",
    [
        "`Shape.grow_by` (src/shapes.py:20)",
        "`grow_by` is called at shapes.py:77",
        "`make_shape` (./src/shapes.py:75)",
        "`make_shape` in /home/agent/copy/src/shapes.py:76",
        "`make_shape` in project/src/shapes.py:76",
        "`make_shape` in src\\shapes.py:76",
        "`make_shape` in src/.../shapes.py",
        "src/shapes.py::make_shape",
        "`fixture_dir` (util.py:1)",
        "`Page` (app/[id]/page.tsx:1)",
        "`empty?` in `my docs/tool.rb:1`",
        "`return Shape().grow_by(1)` at src/shapes.py:77",
        "It uses `clamp`.",
        "- `src/` has the code",
        "```\n└── tests/   # checks\n```",
    ],
)
def test_confirmed(checker, text):
    assert verdicts(checker, text) == ["confirmed"]


@pytest.mark.parametrize(
    "text",
    [
        "`make_shape` (src/shapes.py:68)",
        "`old_name` (src/shapes.py:118)",
        "`Circle.grow_by` (src/shapes.py:3)",
        "`shapes` (src/shapes.py)",
        "Create a new file `src/circles.py`.",
        "`src/circles.py` does not exist.",
        '{"action": "create", "file": "src/circles.py"}',
        "It ends in requests/sessions.py:500.",
        "It ends in /usr/lib/python3/json/decoder.py:5.",
        "It uses `json.loads`.",
        "Its routes start with `api/v1/`.",
        "There is no src/circles/.",
        "src/util.py:1 — `make_shape` is what it serves",
    ],
)
def test_what_cannot_be_decided_is_unchecked(checker, text):
    assert verdicts(checker, text) == ["unchecked"]


def test_a_list_of_symbols_before_one_place_is_not_wrong(checker):
    assert "wrong" not in verdicts(checker, "`clamp` / `make_shape` (src/util.py:1, src/shapes.py:76)")


def test_an_invented_folder_in_a_real_one_is_wrong(checker):
    assert verdicts(checker, "Routing is in `src/router/`.") == ["wrong"]


def test_each_line_of_a_list_is_checked(checker):
    rows = checker.citations(
        "`grow_by` is called at src/shapes.py:77, 3 and 5000. See src/util.py:1, 3 times."
    )
    assert [(row.line, row.verdict) for row in rows] == [
        (77, "confirmed"), (3, "confirmed"), (5000, "wrong"), (1, "confirmed"),
    ]  # fmt: skip


def test_an_imported_package_that_is_named_like_a_file_is_not_wrong(tmp_path):
    (tmp_path / "a.js").write_text("const ip = require('ipaddr.js')\n")
    assert verdicts(CitationChecker(tmp_path), "It needs `ipaddr.js` and `b.js`.") == ["unchecked", "wrong"]


@pytest.mark.parametrize(
    ("answer", "grade"),
    [
        ("No results came back for `clamp`; I could not determine its callers.", "FAIL"),
        ("Nothing found in src/util.py.", "FAIL"),
        ("My budget for `graph_search` was spent.", "FAIL"),
        ("I could not find more than `clamp` (src/util.py:1).", "PASS"),
        ("I did not find tests. `src/` has the code.", "PASS"),
        ("It imports `requests`.", None),
        ("It has `triple`.", None),
    ],
)
def test_an_answer_that_found_nothing_fails_whatever_it_names(checker, answer, grade):
    submission = Submission("t/q/a/1.1", "t", "a", 1, Question(id="q", text="?"), answer)
    assert source_grade(submission, checker).grade == grade


@pytest.mark.parametrize(
    ("answer", "recall", "grade"),
    [
        ("src/util.py:1 clamp", 0, "FAIL"),
        ("src/util.py:1 clamp", 0.5, "PARTIAL"),
        ("requests", 1, "PASS"),
        ("src/util.py:1\nsrc/invented.py:1", 1, "PARTIAL"),
    ],
)
def test_a_mined_question_is_graded_by_its_known_answer_too(checker, answer, recall, grade):
    submission = Submission("t/q/a/1.1", "t", "a", 1, Question(id="q", text="?"), answer, recall)
    assert source_grade(submission, checker).grade == grade


def test_the_line_of_its_class_is_not_wrong_for_a_method(tmp_path):
    (tmp_path / "a.py").write_text(
        f"class Box:\n    size = 1{GAP}    def open(self): pass\n{GAP}class Lid: pass\n"
    )
    checker = CitationChecker(tmp_path)
    assert verdicts(checker, "`Box.open` (a.py:1)") == ["unchecked"]
    assert verdicts(checker, "`Lid.open` (a.py:83)") == ["wrong"]


def test_a_key_that_ends_in_a_files_name_is_not_an_invented_file(checker):
    assert verdicts(checker, '{"methods_of_shapes.py": ["one"]}') == ["unchecked"]
    assert verdicts(checker, '{"methods_of_circles.py": ["one"]}') == ["wrong"]


def test_ordinary_prose_cites_nothing(checker):
    text = "Node.js and/or Vue.js 3.11.2, e.g. res.json(x) at 10:30; see https://example.org/a/b.py."
    assert checker.citations(text) == []
    assert checker.citations("It passes Shape::class.java along.") == []


def test_quoted_code(checker):
    def last(code):
        return verdicts(checker, f"From `src/shapes.py`:\n\n```python\n{code}\n```")[-1]

    assert last("def make_shape():  # builds one\n  ...\n  return Shape().grow_by( 1 )") == "confirmed"
    assert last("def make_shape():\n    return Shape().grow_by(2)") == "unchecked"
    assert last("def paint_circle(radius):\n    return canvas.draw(radius)") == "wrong"


def test_a_language_with_no_grammar_gets_a_text_check(checker):
    rows = checker.citations("`double` (Main.lean:1), `halve` (Main.lean:1), `double` (Main.lean:43)")
    assert [(row.verdict, row.method) for row in rows] == [
        ("confirmed", "text"),
        ("wrong", "text"),
        ("wrong", "text"),
    ]


def test_nothing_outside_the_tree_is_read(tmp_path):
    (tmp_path / "secret.py").write_text("def hidden(): pass\n")
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree" / "link.py").symlink_to(tmp_path / "secret.py")
    for path in ("../secret.py", "link.py", tmp_path / "secret.py", "a/../../secret.py"):
        assert "confirmed" not in check_citations(f"`hidden` in {path}:1", tmp_path / "tree")["verdict"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_source_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "a.py").write_bytes(("# é\r\n" * 30 + "def late(): pass\r\n").encode(encoding))
    [row] = CitationChecker(tmp_path).citations("`late` (a.py:31)")
    assert (row.verdict, row.reason) == ("confirmed", "defined at line 31")


def test_only_cited_files_are_parsed_and_each_once(tmp_path):
    for number in range(300):
        (tmp_path / f"m{number}.py").write_text(f"def run_{number}(): pass\n")
    checker = CitationChecker(tmp_path)
    for answer in range(1584):
        number = answer % 12
        assert verdicts(checker, f"`run_{number}` (m{number}.py:1), then `run_99`") == ["confirmed"] * 2
    assert checker.tree.parses == {f"m{number}.py": 1 for number in [*range(12), 99]}


@pytest.mark.slow
def test_12_answers_parse_few_of_50_000_files(tmp_path):
    (tmp_path / "pkg0").mkdir()
    for number in range(500):
        (tmp_path / "pkg0" / f"m{number}.py").write_text(f"def run_{number}(): everywhere()\n")
    for copy in range(1, 100):
        shutil.copytree(tmp_path / "pkg0", tmp_path / f"pkg{copy}", copy_function=os.link)
    checker = CitationChecker(tmp_path)
    for number in range(12):
        answer = f"`run_{number}` (pkg{number}/m{number}.py:1). It needs `everywhere`."
        assert verdicts(checker, answer) == ["confirmed", "unchecked"]
    assert len(checker.tree.paths) == 50_000
    assert checker.tree.parses.total() <= 12 + MAX_SEARCHED_FILES


def test_bad_input(checker, tmp_path):
    assert check_citations("", checker.tree.root).schema == SCHEMA
    with pytest.raises(BenchlibError, match="no such folder"):
        check_citations("a", tmp_path / "absent")
    with pytest.raises(BenchlibError, match="the limit is"):
        checker.citations("a" * (MAX_ANSWER_CHARS + 1))
    assert checker.citations('[{"a":' * 5000) == []


WHOLE = "\n\n".join(style.format(symbol="make_shape", path="src/shapes.py", line=76) for style in STYLES)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, len(WHOLE)), st.integers(0, len(WHOLE)), st.text('`"{}[]|:/\\.0\n\0é ', max_size=6))
@pytest.mark.slow
def test_a_damaged_answer_gives_a_frame(checker, start, end, noise):
    frame = check_citations(WHOLE[:start] + noise + WHOLE[end:], checker.tree.root)
    assert set(frame["verdict"]) <= {"confirmed", "wrong", "unchecked"}


def test_real_answers_are_read(shared, checker):
    stream = shared / "data/public/sense/five-arms/baseline/flask/transcript.json"
    answer = json.loads(stream.read_text().strip().split("\n")[-1])["result"]
    places = [(row.path, row.line, row.symbol) for row in checker.citations(answer)]
    assert ("src/flask/app.py", 1566, "Flask.wsgi_app") in places
    assert ("tests/test_basic.py", 129, "test_request_dispatching") in places


def test_a_go_answer_about_dependencies_is_checked(tmp_path):
    (tmp_path / "go.mod").write_text("module shop\n")
    (tmp_path / "main.go").write_text('package main\n\nimport "sync"\n\nvar name = "time"\n')
    text = "`sync` (main.go:3)\n`time` (main.go:5)\nSee go.mod:1 and go.mod:90."
    assert verdicts(CitationChecker(tmp_path), text) == ["confirmed", "unchecked", "confirmed", "wrong"]


@pytest.mark.parametrize(
    "text",
    [
        "Shape src/shapes.py:2 (make_shape:76, grow_by:3)",
        "- **Shape** (line 2, src/shapes.py)\n- **clamp** (line 1, src/util.py)",
        "They are at shapes.py:2/util.py:1/page.tsx:1.",
        "**Tests to add:**\n1. `src/test_circles.py`\n2. `tests/test_circles.py`",
        '"files_to_create": [\n  "src/circles.py",',
        "Create `src/acme.py`.\n\nThen run `tests/acme_test.py`.",
        "- **Lifecycle** (`src/shapes.py:2-35`): growing",
        "`clamp` feeds `make_shape` (src/util.py:1, src/shapes.py:76)",
        "`make_shape` (src/shapes.py:2,76)",
        "src/shapes.py:2: `amount`",
        "`Shape.new` (src/shapes.py:3)",
        "app/page.tsx:1",
        "src/shapes.py passes size_limit:5000",
    ],
)
def test_what_real_answers_write_is_no_false_alarm(checker, text):
    assert set(verdicts(checker, text)) in ({"confirmed"}, {"unchecked"}, {"confirmed", "unchecked"})


@pytest.mark.parametrize(
    "layout",
    [
        "## {}\n\n- `src/circles.py`: round shapes",
        "{}:\nsrc/circles.py",
        "{}:\n```\nsrc/circles.py\n```",
        "## {}\n| File | Purpose |\n|---|---|\n| src/circles.py | round shapes |",
        '{{"{}": ["src/circles.py"]}}',
    ],
)
def test_a_listed_file_is_wrong_only_if_the_list_is_said_to_be_of_what_exists(checker, layout):
    for heading in ("Files to write", "Deliverables", "Zu schreibende Dateien", "需要编写的文件"):
        assert set(verdicts(checker, layout.format(heading))) == {"unchecked"}
        assert "wrong" in verdicts(checker, layout.format(heading).replace(".py", ".py:40"))
    for heading in ("Relevant files", "Where it is defined"):
        assert set(verdicts(checker, layout.format(heading))) == {"wrong"}


@pytest.mark.parametrize(("also", "grade"), [("", "FAIL"), ("\n- src/shapes.py", "PASS")])
def test_a_list_of_nothing_but_absent_files_still_fails(checker, also, grade):
    submission = Submission("t", "t", "a", 1, Question(id="q", text="?"), f"Files:\n- src/circles.py{also}")
    assert source_grade(submission, checker).grade == grade


def test_a_name_with_its_own_line_is_checked_there(checker):
    rows = checker.citations("Shape src/shapes.py:2 (grow_by:3, make_shape:300)")
    assert [(row.symbol, row.line, row.verdict) for row in rows[1:]] == [
        ("grow_by", 3, "confirmed"),
        ("make_shape", 300, "wrong"),
    ]


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("name-colon-line", []),
        ("name-colon-line-false", ["mark_paid"]),
        ("line-before-path", []),
        ("slash-joined", []),
        ("files-to-add", []),
        ("bold-label", []),
    ],
)
def test_the_public_faults(shared, name, wrong):
    faults = shared / "data/faults"
    rows = check_citations((faults / f"answers/{name}.md").read_text(), faults / "tree")
    assert rows.height
    assert rows.filter(verdict="wrong")["symbol"].to_list() == wrong


@pytest.mark.parametrize(
    ("text", "completeness", "grade"),
    [
        ("`make_shape` (shapes.py:76) calls `clamp` (src/util.py:1).", 1, "PASS"),
        ("It is `make_shape` in src/shapes.py:76.", 0.5, "PARTIAL"),
        ("It is `fixture_dir` in tests/util.py:1.", 0, "FAIL"),
        ("See util.py.", 0, "FAIL"),
    ],
)
def test_an_answer_is_marked_against_the_files_that_hold_the_known_one(checker, text, completeness, grade):
    question = Question(id="q", text="?", answer=["src/shapes.py:76-77", "src/u*.py"])
    record = source_grade(Submission("t", "target", "arm", 1, question, text), checker)
    assert (record.completeness, record.grade) == (completeness, grade)
