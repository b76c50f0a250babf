"""Whether a symbol or a piece of code is at a place in one file."""

import re
from dataclasses import replace
from typing import Literal, NamedTuple

from benchlib.grading.citations.in_prose import Claim
from benchlib.trees.folder import SourceTree
from benchlib.trees.syntax import FileFacts

# Tools count lines from 0 or from 1, and start a definition at its name, its decorator or its return type.
NEAR_LINES = 3
FAR_LINES = 10


class SourceMatch(NamedTuple):
    verdict: Literal["confirmed", "wrong", "unchecked"]
    method: Literal["syntax", "text", "path"]
    reason: str


def name_parts(symbol: str) -> list[str]:
    return re.split(r"\.|::|#|->", symbol)


def own_name(symbol: str) -> str:
    """`send`, from `res.send` or `Response::send!`."""
    return name_parts(symbol)[-1].strip("@$?!")


def check_symbol(tree: SourceTree, path: str, claim: Claim) -> SourceMatch:
    symbol = claim.symbol or ""
    name, facts = own_name(symbol), tree.facts(path)
    method: Literal["syntax", "text"] = "syntax" if facts else "text"
    if name == "new" and len(name_parts(symbol)) > 1:
        # `Shape.new` stands for a constructor, whatever the language calls it.
        return check_symbol(tree, path, replace(claim, symbol=name_parts(symbol)[-2]))
    mentions = tree.mentions(path, name)
    if not mentions:
        if _loosely(name) in map(_loosely, re.split(r"[/.]", path)):
            return SourceMatch("unchecked", method, f"{name} may be the module's name")
        lines = tree.lines(path)
        if claim.line:
            lines = lines[max(claim.line - FAR_LINES, 0) : (claim.end_line or claim.line) + FAR_LINES]
        # A long name inside a longer one, as `AddedEvent` is in `fireAddedEvent`, is no coincidence.
        edge = "" if claim.line and len(name) >= 10 else r"\b"
        if re.search(rf"(?i){edge}_*{re.escape(name)}{edge}", "\n".join(lines)):
            return SourceMatch("unchecked", method, f"{name} is there only in another spelling")
        return SourceMatch("wrong", method, f"{name} is not in the file")

    # Many languages write an imported module as a string.
    imported = {item.line for item in facts.imports if name in item.module} if facts else set()
    in_code = [
        mention.line
        for mention in mentions
        if mention.line in imported or not (facts and facts.in_prose(mention.byte))
    ]
    definitions = [item for item in facts.definitions if own_name(item.name) == name] if facts else []
    near = [item for item in definitions if _distance(claim, item.start_line, item.line) <= NEAR_LINES]
    around = [
        item for item in definitions if item.has_calls and not _distance(claim, item.line, item.end_line)
    ]
    used = [line for line in in_code if _distance(claim, line, line) <= NEAR_LINES]
    if near or around or used:
        if stranger := _unknown_type(tree, path, symbol):
            return SourceMatch("unchecked", method, f"{name} is there, but {stranger} is not in the file")
        if near or around:
            return SourceMatch("confirmed", method, f"defined at line {(near or around)[0].line}")
        return SourceMatch("confirmed", method, f"{'used' if facts else 'the text is'} at line {used[0]}")

    nearest = min((mention.line for mention in mentions), key=lambda line: _distance(claim, line, line))
    if _distance(claim, nearest, nearest) <= NEAR_LINES:
        return SourceMatch("unchecked", method, f"{name} is only in a comment or a string there")
    if _distance(claim, nearest, nearest) <= FAR_LINES:
        return SourceMatch("unchecked", method, f"{name} is close by, at line {nearest}")
    for owner in facts.definitions if facts else []:
        inside = [line for line in in_code if owner.line <= line <= owner.end_line]
        if inside and _distance(claim, owner.start_line, owner.line) <= NEAR_LINES:
            return SourceMatch(
                "unchecked", method, f"{owner.name} is there, and has {name} at line {inside[0]}"
            )
    cited = tree.lines(path)[max((claim.line or 1) - 2, 0) : (claim.end_line or 0) + 1]
    if len(name) > 3 and _loosely(name) in _loosely("\n".join(cited)):
        return SourceMatch("unchecked", method, f"{name} is there only in another spelling")
    if related := _related_place(tree.lines(path), facts, claim, name, in_code):
        return SourceMatch("unchecked", method, related)
    where = f"defined at line {definitions[0].line}" if definitions else f"nearest at line {nearest}"
    return SourceMatch("wrong", method, f"{name} is not there; it is {where}")


def check_code(tree: SourceTree, path: str, claim: Claim) -> SourceMatch:
    """Answers shorten and tidy what they quote, so only code made of names that the file lacks is wrong."""
    code = re.sub(r"(?m)(^|\s)(//|# |/\*).*$|^\s*\d+[\t:|→ ]", "", claim.code or "")
    pieces = [piece for piece in map(_squeezed, re.split(r"\n|\.\.\.|…", code)) if re.search(r"\w\w", piece)]
    lines = tree.lines(path)
    whole = _squeezed("".join(lines))
    found = [piece for piece in pieces if piece in whole]
    if pieces and len(found) == len(pieces):
        if claim.line is None:
            return SourceMatch("confirmed", "text", "the code is in the file")
        reach = FAR_LINES + code.count("\n")
        nearby = _squeezed("".join(lines[max(claim.line - 1 - reach, 0) : (claim.end_line or 0) + reach]))
        if any(piece in nearby for piece in pieces):
            return SourceMatch("confirmed", "text", "the code is there")
        return SourceMatch("unchecked", "text", "the code is elsewhere in the file")
    names = set(re.findall(r"[^\W\d]\w{3,}", re.sub(r"\"[^\"\n]*\"|'[^'\n]*'", "", code)))
    absent = sorted(name for name in names if name not in whole)
    if len(found) * 2 <= len(pieces) and absent and len(absent) * 2 >= len(names):
        return SourceMatch("wrong", "text", f"the code is not in the file, nor is {absent[0]}")
    return SourceMatch("unchecked", "text", "the code is not in the file word for word")


def _distance(claim: Claim, first: int, last: int) -> int:
    """Lines between the cited ones and these; none if the claim is about the whole file."""
    if claim.line is None:
        return 0
    return max(first - (claim.end_line or claim.line), claim.line - last, 0)


def _unknown_type(tree: SourceTree, path: str, symbol: str) -> str | None:
    """The `Shape` of `Shape.area`, if the file gives no sign of it."""
    for owner in name_parts(symbol)[-2:-1]:
        if owner[:1].isupper() and _loosely(owner) not in _loosely(path) and not tree.mentions(path, owner):
            return owner
    return None


def _related_place(
    lines: list[str], facts: FileFacts | None, claim: Claim, name: str, uses: list[int]
) -> str | None:
    """Why a line that is far from the name might still be a fair place to cite for it."""
    for item in facts.definitions if facts else []:
        if _distance(claim, item.start_line, item.end_line) > 0:
            continue
        if own_name(item.name) == name:
            return f"the line is inside {name}, which starts at line {item.line}"
        if item.has_calls and any(item.line <= use <= item.end_line for use in uses):
            return f"the line is inside {item.name}, which uses {name} elsewhere"
    cited = min(max(claim.line or 1, 1), len(lines))
    # Indentation gives the extent of what no query captures, in any language.
    depth = len(lines[cited - 1]) - len(lines[cited - 1].lstrip()) if lines[cited - 1].strip() else 10**6
    for number in range(cited - 1, 0, -1):
        line = lines[number - 1]
        if line.strip() and (indent := len(line) - len(line.lstrip())) < depth:
            if number in uses:
                return f"the line is in a block that opens with {name} at line {number}"
            depth = indent
    following = next((use for use in uses if use > cited), cited)
    if following > cited and all(
        re.match(r"\s*(//|/?\*|#|--|;|@)", line) for line in lines[cited - 1 : following - 1]
    ):
        return f"the line is in the comment above line {following}"
    return None


def _squeezed(code: str) -> str:
    return re.sub(r"[\s;,]", "", code).replace("'", '"')


def _loosely(name: str) -> str:
    return re.sub(r"[_-]", "", name).lower()
