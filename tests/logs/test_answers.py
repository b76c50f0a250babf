import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchlib.logs.answers import answers_in

IDS = [f"Q{number}" for number in range(1, 13)]


def rated(text, ids=("Q1", "Q2")):
    return answers_in(text, ids, rated=True)


def texts(found):
    return {answer.question: answer.text for answer in found.answers}


@pytest.mark.parametrize(
    "heading",
    ["### Q{n}: Tag", "## Q{n}. Tag", "#### q{n} - tag", "**Q{n}: Tag**", "### **Q{n}**: Tag", "Q{n}: Tag",
     "## Question {n}", "### Q0{n} — Tag", "### {n}. Tag", "###Q{n}",
     "### ✅ Q{n}: Tag", "{n}. **Q{n}: Tag**"],
)  # fmt: skip
@pytest.mark.parametrize(
    "fields",
    [
        "**Answer**: text {n}\n**Confidence**: HIGH\n**Zero results**: no",
        "**Answer:** text {n}\n\n**Confidence:** High\n\n**Zero Results:** No\n\n---",
        "answer: text {n}\r\nconfidence: high.\r\nzero results: NO",
        "- **Tool calls used**: 3\n- **Answer**: text {n}\n- **Confidence**: **HIGH**\n- Zero-results: no",
        "text {n}\nConfidence: HIGH | Zero results: no",
        "**Answer**:\ntext {n} **Confidence**: `HIGH` **Zero results**: no (one of 3 calls was empty)",
        "**Answer** — text {n}\n**Confidence level**:\nHIGH\n#### Zero results: no",
        "text {n}\n**Confidence: HIGH** **Zero results: no**",
    ],
)
def test_answers_read_alike_however_they_are_written(heading, fields):
    found = rated("\n".join(f"{heading}\n{fields}\n".format(n=n) for n in (1, 2)))
    assert [(a.question, a.text, a.confidence, a.zero_results) for a in found.answers] == [
        ("Q1", "text 1", "HIGH", False),
        ("Q2", "text 2", "HIGH", False),
    ]
    assert found.problems == []


@pytest.mark.parametrize("opener", ["```md", "**Answer**: ```md", "**Answer**: It is: ```md", "  ```"])
def test_headings_and_fields_in_a_fence_are_content(opener):
    found = rated(f"### Q1\n{opener}\n### Q2: quoted\nConfidence: LOW\n```\nConfidence: HIGH")
    assert [(answer.question, answer.confidence) for answer in found.answers] == [("Q1", "HIGH")]
    assert "### Q2: quoted\nConfidence: LOW" in found.answers[0].text
    assert found.problems == [(None, "no answer to Q2")]


def test_ratings_may_follow_the_answer_on_its_line():
    (answer,) = rated("### Q1\nAnswer: None found. Confidence: LOW. Zero results: yes.", ["Q1"]).answers
    assert (answer.text, answer.confidence, answer.zero_results) == ("None found.", "LOW", True)


@pytest.mark.parametrize("closing", ["## Summary", "<!-- BENCH_END -->"])
def test_closing_words_are_no_part_of_the_last_answer(closing):
    last = "### Q2\ntwo\n**Summary**\nmore\nConfidence: HIGH"
    found = rated(f"### Q1\none\n{last}\n\n{closing}\nSee a.py.\nConfidence: LOW")
    assert (found.answers[1].text, found.answers[1].confidence) == ("two\n**Summary**\nmore", "HIGH")


def test_a_reply_wrapped_in_a_fence_and_a_fence_left_open_hide_nothing():
    assert texts(rated("```markdown\n### Q1\none\n### Q2\ntwo\n```")) == {"Q1": "one", "Q2": "two"}
    assert texts(rated("### Q1\n```go\none\n### Q2\ntwo"))["Q2"] == "two"


@pytest.mark.parametrize("label", ["GOOD", "PARTIAL", "MEDIUM-HIGH", "HIGH / MEDIUM / LOW", "very high", ""])
def test_another_label_is_a_problem_on_its_line(label):
    found = rated(f"### Q1\nx\n**Confidence**: {label}", ["Q1"])
    assert found.answers[0].confidence is None
    assert found.problems == [(3, f'Q1: confidence "{label}" is not HIGH, MEDIUM or LOW')]


def test_references_to_a_question_are_not_headings():
    text = "### Q1\none\n#### Q1 in detail\nmore\n### Q2\nQ1: see above\n**Q1:** likewise\n### Q10's kin\nend"
    assert texts(answers_in(text, IDS)) == {
        "Q1": "one\n#### Q1 in detail\nmore",
        "Q2": "Q1: see above\n**Q1:** likewise\n### Q10's kin\nend",
    }


@pytest.mark.parametrize("both", ["Q1 & Q2", "Q1-Q2"])
def test_one_heading_may_answer_two_questions(both):
    assert texts(rated(f"### {both}: both ways\ntrace")) == {"Q1": "trace", "Q2": "trace"}


def test_a_second_answer_stands_and_is_reported():
    found = answers_in("### Q1\ndraft\n### Q2\ntwo\n### Q1\nfinal", ["Q1", "Q2"])
    assert texts(found) == {"Q1": "final", "Q2": "two"}
    assert found.problems == [(5, "Q1 is answered twice; the later answer stands")]


def test_named_questions_are_split_and_keep_their_own_headings():
    text = (
        "Here.\n### etag: how\na\n### ETag generation\nb\n## `etag-weak`\nConfidence: high\n### 7: lib/x.js:3"
    )
    assert texts(answers_in(text, ["etag", "etag-weak", "7"])) == {
        "etag": "a\n### ETag generation\nb",
        "etag-weak": "Confidence: high",
        "7": "lib/x.js:3",
    }


def test_one_question_is_answered_by_the_whole_text():
    assert texts(answers_in("### Q2: a\nb", ["etag"])) == {"etag": "### Q2: a\nb"}
    assert answers_in(" \n", ["etag"]).answers == []
    (answer,) = rated("<!-- BENCH_START -->\nno heading\nConfidence: LOW\n<!-- BENCH_END -->", ["Q4"]).answers
    assert (answer.text, answer.confidence) == ("no heading", "LOW")


PIECES = [
    "### Q1",
    "**Q2:**",
    "Q3: x",
    "```",
    "~~~go",
    "Confidence: ",
    "HIGH",
    "## Summary Scorecard",
    "\n",
    "\n",
]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=8)).map("".join), st.integers(1, 12), st.booleans()
)
@pytest.mark.slow
def test_any_text_gives_answers_or_problems(text, count, is_rated):
    found = answers_in(text, IDS[:count], is_rated)
    answered = [answer.question for answer in found.answers]
    assert answered == [question for question in IDS[:count] if question in answered]
    assert len(answered) == count or found.problems or not text.strip()
