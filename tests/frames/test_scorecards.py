import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import benchlib
from benchlib.frames.scorecards import parse_scorecard


def blocks(labels, extra=""):
    return "".join(
        f"### Q{n}: Task {n}\n{extra}**Answer**: found {n}\n**Confidence**: {label}\n\n"
        for n, label in enumerate(labels, 1)
        if label
    )


MCP = (
    "# Go — MCP Benchmark (v9)\nRepo: go-chi/chi | LOC: 10,512 | Nodes: 812 | Edges: -\n\n---\n\n"
    + blocks(["HIGH"] * 6 + ["medium"] * 2 + ["Low", "LOW", "GOOD", None])
    + "---\n\n## Summary Scorecard\n**Overall**: 9 HIGH, 2 MEDIUM, 2 LOW, 0 zero-result answers.\nFine.\n"
)
EXPLORER = (
    "# Go — Explorer Benchmark (v9)\nRepo: /bench/go/ | LOC: 10512\n\n"
    + blocks(["HIGH"] * 12, "**Tool calls used**: 2\n")
    + "## Summary Scorecard\n**Overall**: 12 HIGH, 0 MEDIUM, 0 LOW.\n"
    + "**Total tool calls**: 24 (Grep: 11, Glob: 3, Read: 10)\n"
)


def test_the_score_comes_from_the_answers_and_a_miscount_is_a_problem():
    card = parse_scorecard(MCP)
    assert card.tally.confidence_score == pytest.approx((6 + 0.5 * 2 + 0.1 * 2) / 12)
    assert [card.figures[name] for name in ("loc", "nodes", "edges", "calls")] == [10512, 812, None, None]
    assert card.answers[-1].text == "found 11"
    assert card.problems == [
        (48, 'Q11: confidence "GOOD" is not HIGH, MEDIUM or LOW'),
        (None, "no answer to Q12"),
        (None, "the summary claims 9 HIGH, but the answers have 6"),
    ]


def test_a_header_on_several_lines_and_a_summary_with_its_labels_first():
    header = "**Repo**: chi\n**LOC**: 10,512\n**Nodes**: 812\n"
    summary = "## Summary\n**Overall**: HIGH: 11, MEDIUM: 0"
    card = parse_scorecard(header + blocks(["HIGH"] * 12, "Edges: 3\n") + summary)
    assert [card.figures[name] for name in ("loc", "nodes", "edges")] == [10512, 812, None]
    assert card.problems == [(None, "the summary claims 11 HIGH, but the answers have 12")]


def test_a_folder_of_scorecards_loads(tmp_path):
    (tmp_path / "go-mcp.md").write_text(MCP, encoding="utf-16", newline="\r\n")
    (tmp_path / "go-explorer.md").write_text(EXPLORER, encoding="utf-8")
    (tmp_path / "c-mcp.md").write_text("")
    (tmp_path / "SUMMARY.md").write_text("### Q1: not a scorecard")
    results = benchlib.load(tmp_path)
    trials = results.trials.sort("target", "arm").select(
        "target", "arm", "status", "calls", "searches", "score"
    )
    assert trials.rows() == [
        ("c", "mcp", "incomplete", None, None, None),
        ("go", "explorer", "ok", 24, 14, None),
        ("go", "mcp", "ok", None, None, None),
    ]
    assert results.answers.height == 23
    assert results.questions.filter(target="go", question="Q7")["kind"].item() == "Startup/Configuration"
    assert results.indexes.filter(target="go")["nodes"].item() == 812
    assert results.problems.height == 4


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.permutations(MCP.splitlines()) | st.just(EXPLORER.splitlines()), st.integers(0, 900), st.text())
def test_a_cut_damaged_or_reordered_scorecard_still_reads(lines, cut, damage):
    text = "\n".join(lines)
    card = parse_scorecard(text[:cut] + damage + text[cut + 40 :])
    assert 0 <= card.tally.confidence_score <= 1
    assert len(card.answers) == 12 or card.problems


@pytest.mark.parametrize(
    "block",
    [
        "### Q{n}: Task (HIGH)\n{text}",
        "### Q{n}: Task — **HIGH**\n**Answer**: {text}",
        "### Q{n} (HIGH): Task\n{text}",
        "**Q{n}: Task** — Confidence: high\n{text}",
        "### Q{n}: Task [LOW]\n{text}\n**Confidence**: HIGH",
        "**{n}. Task**\n**Answer**: {text}\n**Confidence**: HIGH",
        "{n}. **Task**\n{text}\nConfidence: HIGH",
    ],
)
def test_a_rating_in_the_heading_and_a_heading_that_is_a_bold_number(block):
    text = "two parts\n**1. Routing**\n**2. Views**"
    card = parse_scorecard("\n\n".join(block.format(n=n, text=text) for n in range(1, 13)))
    assert [(each.tag, each.text, each.confidence) for each in card.answers] == [("Task", text, "HIGH")] * 12
    assert card.problems == []


@pytest.mark.parametrize("title", ["Layers - high level", "Fan-out (high)", "Task (MEDIUM-HIGH)"])
def test_a_titles_own_words_and_a_hedge_are_no_rating(title):
    (answer,) = parse_scorecard(f"### Q1: {title}\n**Answer**: found").answers
    assert (answer.tag, answer.confidence) == (title, None)


def test_numbered_subheadings_stay_in_their_answer():
    text = "### 1. Routing\nrouter.go\n### 2. Views\nview.go"
    card = parse_scorecard("".join(f"## {n}. Task\n{text}\n**Confidence**: LOW\n" for n in range(1, 13)))
    assert [(each.text, each.confidence) for each in card.answers] == [(text, "LOW")] * 12
    assert card.problems == []
