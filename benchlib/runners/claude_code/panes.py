"""What a capture of Claude Code's terminal UI shows."""

import re
from dataclasses import dataclass
from typing import Literal

POINTER = "❯"
# The input box is drawn between two rules. A rule may carry a note, such as "↑ 6 more".
_RULE = re.compile(r"─{3}.*─{3}\s*$")
_DIALOG_FOOTER = re.compile(r"enter to (confirm|select|continue)|esc to (cancel|reject|exit)", re.IGNORECASE)
_LOGIN = re.compile(r"select login method|not logged in|run /login|paste code here", re.IGNORECASE)
# A spinner, a retry's countdown or a wait for a subagent. A finished turn reads "✻ Worked for 26s".
_WORKING = re.compile(r"[·✢✳✶✻✽*] (\S+…|.*[Rr]etrying in|Waiting for \d+ background)")
_NUMBER = re.compile(r"^\d+\.\s+")

# For each known dialog, a pattern in its text and the first words of the choice to make.
_ANSWERS = {
    r"trust this (folder|repository)|project you (created or one you )?trust|trust the files": "Yes",
    r"use this API key": "Yes",
    r"new MCP servers? found": "Continue without",
}


@dataclass(frozen=True)
class Dialog:
    choices: tuple[str, ...]
    selected: int | None
    # The choice that lets a trial go on; None in a dialog that is not known.
    wanted: int | None

    @property
    def key(self) -> str | None:
        """The next key to press, by tmux's name for it."""
        if self.wanted is None or self.selected is None:
            return None
        if self.wanted == self.selected:
            return "Enter"
        return "Down" if self.wanted > self.selected else "Up"


@dataclass(frozen=True)
class Pane:
    state: Literal["starting", "dialog", "login", "busy", "idle"]
    # The visible part of the input box.
    typed: str = ""
    dialog: Dialog | None = None


def read_pane(text: str) -> Pane:
    lines = [line.rstrip() for line in text.replace("\u00a0", " ").splitlines() if line.strip()]
    rules = [number for number, line in enumerate(lines) if _RULE.match(line)]
    # Only the bottom of the screen tells the state: above it, a question or an answer may say anything.
    bottom = lines[rules[-1] + 1 :] if rules else lines
    footer = "\n".join(bottom)
    if _LOGIN.search(footer):
        return Pane("login")
    if _DIALOG_FOOTER.search(footer):
        return Pane("dialog", dialog=_dialog(bottom))
    if len(rules) < 2:
        return Pane("starting")
    typed = "\n".join(line.removeprefix(POINTER).strip() for line in lines[rules[-2] + 1 : rules[-1]])
    return Pane("busy" if "esc to interrupt" in footer or _is_working(lines[: rules[-2]]) else "idle", typed)


def without_drawing(text: str) -> str:
    """A pane's words, without its rules and padding."""
    return "\n".join(line.strip() for line in text.splitlines() if line.strip() and not _RULE.match(line))


def _is_working(conversation: list[str]) -> bool:
    entries = [line for line in conversation if not line.startswith(" ")]
    return bool(entries) and bool(_WORKING.match(entries[-1]))


def _dialog(lines: list[str]) -> Dialog:
    pointed = [number for number, line in enumerate(lines) if line.lstrip().startswith(POINTER)]
    if not pointed:
        return Dialog((), None, None)
    # The choices are the lines that start in the same column as the selected one.
    plain = [line.replace(POINTER, " ", 1) for line in lines]
    rows = [number for number, line in enumerate(plain) if _indent(line) == _indent(plain[pointed[-1]])]
    choices = tuple(_NUMBER.sub("", plain[row].strip()) for row in rows)
    words = " ".join(lines)
    starts = tuple(start for title, start in _ANSWERS.items() if re.search(title, words, re.IGNORECASE))
    wanted = next((number for number, choice in enumerate(choices) if choice.startswith(starts)), None)
    return Dialog(choices, rows.index(pointed[-1]), wanted)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
