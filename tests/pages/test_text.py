from html.parser import HTMLParser

from hypothesis import given, settings
from hypothesis import strategies as st

from benchlib.pages import text
from benchlib.pages.tables import table

HOSTILE = st.lists(
    st.sampled_from([*"*_`[]()<>&|~$#\\!-+=1. \nab@", "<script>", "&amp;", "![x](http://a/b)", "```"]),
    min_size=1,
).map("".join)


class Read(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data.replace("\u200b", "")


def as_github_shows(markdown):
    return Read(text.markdown_to_html(markdown, allow_html=True))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(HOSTILE.filter(str.strip))
def test_a_value_reads_as_typed_in_html_and_in_markdown(value):
    said = text.say("{value}", value=value)
    for shown in (Read(said.html), as_github_shows(said.markdown)):
        assert shown.tags == ["p"]
        assert shown.text.split() == value.split()


@settings(derandomize=True, max_examples=300, deadline=None)
@given(HOSTILE.filter(str.strip))
def test_a_value_stays_in_its_table_cell(value):
    shown = as_github_shows(table([{"a": value, "b": text.code(value), "c": "end"}]).markdown)
    assert shown.tags[-5:] == ["tr", "td", "td", "code", "td"]
    assert shown.text.split()[-1] == "end"


@settings(derandomize=True, deadline=None)
@given(HOSTILE)
def test_a_code_block_cannot_be_closed_from_inside(value):
    assert as_github_shows(text.code_block(value).markdown).tags == ["pre", "code"]


def test_ordinary_names_stay_searchable_in_markdown():
    line = "lib/utils.js codegraph_explore npm:express@5.3.0 6,380 (46.1%)"
    assert text.escape_markdown(line) == line


def test_markdown_notifies_nobody():
    assert "@octocat" not in text.escape_markdown("thanks @octocat")


def test_a_lone_surrogate_can_be_written():
    assert text.plain("a\ud800").html.encode() == "<p>a\ufffd</p>".encode()


def test_a_template_is_markup_and_formats_its_values():
    said = text.say("**{arm}** read {count:,} of {all:,}", arm="<b>", count=1200, all=None)
    assert said.html == "<p><strong>&lt;b&gt;</strong> read 1,200 of —</p>"


def test_a_link_leads_to_the_page_of_its_own_format():
    link = text.link("C#", "c sharp.md")
    assert link.markdown == "[C#](c%20sharp.md)"
    assert link.html == '<p><a href="c%20sharp.html">C#</a></p>'


@settings(derandomize=True, max_examples=100, deadline=None)
@given(HOSTILE.filter(str.strip))
def test_a_value_reads_as_typed_in_a_table_within_other_blocks(value):
    cells = table([{"a": text.trial_link("t", value), "b": text.code(value)}])
    shown = Read(text.callout(text.details(value, cells), text.note("{value}", value=value)).html)
    assert shown.text.split() == [*value.split(), "a", "b", *value.split() * 3]


def test_a_block_in_the_wrong_place_lets_no_tag_through():
    misplaced = text.say("see {block}", block=text.code_block("\n<script>1</script> <a href='x'>"))
    assert set(Read(misplaced.html).tags) <= {"p", "pre", "code"}


def test_what_only_a_page_needs_is_not_in_the_markdown():
    said = text.callout(text.note("{a} {b}", a=text.badge("fail"), b=text.trial_link("t", "@me")))
    assert said.markdown == "> **fail** @\u200bme"
    assert text.as_text(said) == "fail @me"
