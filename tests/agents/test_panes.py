import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchlib.agents.claude_code.interactive import read_pane, without_drawing

RULE = "─" * 60


def screen(*conversation, typed="", footer="don't ask on"):
    return "\n".join([*conversation, "", RULE, f"❯\u00a0{typed}", RULE, f"  {footer}", "", ""])


def dialog(title, *choices):
    return "\n".join([RULE, f" {title}", "", *choices, "", " enter to confirm · esc to cancel"])


@pytest.mark.parametrize(
    "line",
    [
        "✻ Pondering…",
        "· Pondering… (16s)",
        "✻ 529 Overloaded · retrying in 2s · attempt 3/3",
        "✻ Waiting for 2 background agents to finish",
    ],
)
def test_work_in_progress_is_busy(line):
    assert read_pane(screen("❯ Why?", line, "  ⎿  Tip: a tip")).state == "busy"


def test_an_answer_that_quotes_the_ui_is_not_mistaken_for_it():
    quoting = [
        "✻ Waiting for 1 background agent to finish",
        "● It prints:",
        "  ✻ Pondering… esc to interrupt",
    ]
    pane = read_pane(screen(*quoting, "  Please run /login · enter to confirm", "✻ Worked for 26s"))
    assert (pane.state, pane.typed) == ("idle", "")


def test_the_input_box_is_read_when_it_has_scrolled():
    assert read_pane(f"─── ↑ 6 more {RULE}\n  the end\n{RULE}\n  don't ask on").typed == "the end"


@pytest.mark.parametrize(
    ("choices", "key"),
    [
        ([" ❯ No, exit", "   Yes, I trust this folder"], "Down"),
        (["   No, exit", " ❯ Yes, I trust this folder"], "Enter"),
        (["   1. Yes, proceed", " ❯ 2. No, exit"], "Up"),
    ],
)
def test_the_key_follows_from_the_selected_choice(choices, key):
    assert read_pane(dialog("Trust this folder?", *choices)).dialog.key == key


def test_an_unknown_dialog_has_no_answer():
    pane = read_pane(dialog("Buy more usage?", " ❯ Yes", "   No"))
    assert (pane.state, pane.dialog.choices, pane.dialog.key) == ("dialog", ("Yes", "No"), None)


def test_login_prompts():
    assert read_pane(" Select login method:\n ❯ 1. Claude account").state == "login"
    assert read_pane(screen(footer="Not logged in · Run /login")).state == "login"


def test_the_drawing_can_be_left_out():
    assert without_drawing(screen("two", typed="three")) == "two\n❯\u00a0three\ndon't ask on"


def test_recorded_panes(shared):
    recordings = shared / "data" / "recordings"
    keys = {
        path.stem: (found := read_pane(path.read_text()).dialog) and found.key
        for path in (recordings / "tui-dialogs").glob("[1-5]-*.txt")
    }
    assert keys == {"1-trust": "Down", "2-mcp": "Enter", "3-apikey": "Up", "4-bypass": None, "5-ready": None}
    states = {
        path.stem: read_pane(path.read_text()).state
        for path in (recordings / "tui-background-subagent" / "panes").glob("*.txt")
    }
    assert [states[name] for name in ("ready", "typed", "t033.7", "done")] == ["idle"] * 4
    assert {states[name] for name in ("t000.0", "t008.2", "t010.2", "t012.2", "t012.8", "t030.7")} == {"busy"}


LINES = (screen("✻ Pondering…") + dialog("Trust this folder?", " ❯ No", "   Yes")).splitlines()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(LINES) | st.text(max_size=12), max_size=20), st.integers(0, 600))
def test_any_damaged_pane_is_read(lines, length):
    pane = read_pane("\n".join(lines)[:length])
    assert (pane.dialog is not None) == (pane.state == "dialog")
    if pane.dialog and pane.dialog.key:
        assert pane.dialog.choices[pane.dialog.wanted].startswith("Yes")


def test_a_tree_inside_a_repository_gets_a_trust_dialog_of_its_own():
    screen = " Trust this repository?\n ❯ No, exit\n   Yes, I trust this repository\n\n enter to confirm"
    assert read_pane(screen).dialog.key == "Down"
