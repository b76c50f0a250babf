"""The source check: is each citation in an answer true of the tree?"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

import polars as pl

from benchlib.grading.citations.in_answers import claims_of
from benchlib.grading.citations.in_prose import Claim
from benchlib.grading.citations.in_source import SourceMatch, check_code, check_symbol, name_parts, own_name
from benchlib.system.errors import BenchlibError
from benchlib.trees.folder import SourceTree

MAX_ANSWER_CHARS = 2_000_000
MAX_CANDIDATE_FILES = 40
# How many files, besides those that the answer cites, are parsed to find a symbol that has no place.
MAX_SEARCHED_FILES = 5
MAYBE_PROPOSED = "the answer may be proposing or denying it"

SCHEMA = {
    "text": pl.String,
    "path": pl.String,
    "line": pl.Int64,
    "symbol": pl.String,
    "verdict": pl.String,
    "method": pl.String,
    "reason": pl.String,
}
_INSTALLED = re.compile(
    r"(^|/)(node_modules|site-packages|vendor|dist|build|target|out|\.\w+)/|^[~$]|^[\w-]+\.\w+/"
)
# A JSON key such as `helpers_in_shapes.py`.
_LABEL = re.compile(r"\w+?_(?:in|of|from)_([^/]+)")


class Citation(NamedTuple):
    """One row of `check_citations`."""

    text: str
    path: str | None
    line: int | None
    symbol: str | None
    verdict: Literal["confirmed", "wrong", "unchecked"]
    method: Literal["syntax", "text", "path"]
    reason: str


def check_citations(text: str, tree: Path | str) -> pl.DataFrame:
    """Checks the paths, lines, symbols and quoted code in an answer against a folder of source.

    One row per distinct citation: `text`, `path`, `line`, `symbol`, `verdict` (`confirmed`, `wrong`, or
    `unchecked` for what cannot be decided), `method` (`syntax`; `text` where no parse was used; `path` where
    only a file or line was cited) and `reason`. It says whether citations are true, not whether the answer
    is complete.
    """
    return pl.DataFrame(CitationChecker(tree).citations(text), schema=SCHEMA, orient="row")


class CitationChecker:
    """Checks many answers against one tree, parsing each file at most once and only when it is cited."""

    def __init__(self, tree: Path | str | SourceTree) -> None:
        self.tree = tree if isinstance(tree, SourceTree) else SourceTree(tree)

    def citations(self, text: str) -> list[Citation]:
        if len(text) > MAX_ANSWER_CHARS:
            raise BenchlibError(f"the answer has {len(text):,} characters; the limit is {MAX_ANSWER_CHARS:,}")
        claims = claims_of(text.encode(errors="replace").decode())
        candidates = {claim.path: self.files_for(claim.path) for claim in claims if claim.path}
        cited = list(dict.fromkeys(files[0] for files in candidates.values() if len(files) == 1))
        placed = {own_name(claim.symbol) for claim in claims if claim.path and claim.symbol}
        proposed = self._proposed([claim for claim in claims if claim.path and not candidates[claim.path]])
        rows: dict[tuple[object, ...], Citation] = {}
        path: str | None
        for claim in claims:
            if claim.path and claim.path.endswith("/"):
                path, finding = claim.path, self._check_folder(claim.path, claim.path in proposed)
            elif claim.path and not candidates[claim.path]:
                is_hedged = _may_not_exist(claim) or claim.path in proposed
                path, finding = claim.path, self._missing(claim, is_hedged)
            elif claim.path:
                path, finding = self._check_place(claim, candidates[claim.path])
            elif claim.symbol and own_name(claim.symbol) in placed:
                continue
            else:
                path, finding = None, self._check_unplaced(claim, cited)
            row = Citation(claim.text[:500], path, claim.line, claim.symbol, *finding)
            rows.setdefault((path, claim.line, claim.symbol, claim.code, finding.verdict), row)
        return list(rows.values())

    def files_for(self, cited: str) -> list[str]:
        """The files that a path may mean: answers drop leading folders, or add those of their own copy."""
        path = re.sub(r"^.*(\.\.\.|…)/|^(\.\.?/)+", "", cited)
        named = self._by_name.get(re.split("[/ ]", path)[-1], [])
        if "/" in cited and path in named:
            return [path]
        if shortened := [file for file in named if file == path or file.endswith((f"/{path}", f" {path}"))]:
            return sorted(shortened, key=len)
        for file in sorted(named, key=len, reverse=True):
            outer = path.removesuffix(f"/{file}")
            foreign = outer.split("/")[-1] not in self._folders and "/" in file
            if outer != path and (
                _is_absolute(path) or foreign or outer.split("/")[-1] == self.tree.root.name
            ):
                return [] if _INSTALLED.search(f"{outer.split('/')[-1]}/") else [file]
        # A path through a linked folder is not among the tree's paths.
        return [path] if not _is_absolute(path) and self.tree.source(path) is not None else []

    def _proposed(self, absent: list[Claim]) -> set[str | None]:
        """The paths that the answer wants added, and others with the same made-up word, such as `acme`."""
        unnumbered = [claim for claim in absent if claim.line is None]
        proposed = {claim.path for claim in unnumbered if claim.hedged or claim.among_proposals}
        made_up = {word for path in proposed for word in _words_of(path)} - self._path_words
        return proposed | {claim.path for claim in unnumbered if made_up & _words_of(claim.path)}

    def _check_place(self, claim: Claim, files: list[str]) -> tuple[str | None, SourceMatch]:
        """Of several files that a short path may mean, the one that suits the claim best."""
        findings = []
        for file in files[:MAX_CANDIDATE_FILES]:
            finding = self._check_in(claim, file)
            if finding.verdict == "confirmed":
                return (file if len(files) == 1 or claim.symbol or claim.code else claim.path), finding
            findings.append(finding)
        finding = next((finding for finding in findings if finding.verdict == "unchecked"), findings[0])
        if finding.verdict == "wrong" and len(files) > 1:
            finding = finding._replace(reason=f"it is true of none of the {len(files)} files with that name")
        if finding.verdict == "wrong" and len(files) > MAX_CANDIDATE_FILES:
            finding = SourceMatch("unchecked", "path", f"{len(files)} files have that name")
        elif finding.verdict == "wrong" and not self._is_meant(claim, files, finding):
            why = MAYBE_PROPOSED if claim.hedged else "the answer may not mean this place"
            finding = SourceMatch("unchecked", finding.method, f"{finding.reason}, but {why}")
        return (files[0] if len(files) == 1 else claim.path), finding

    def _is_meant(self, claim: Claim, files: list[str], finding: SourceMatch) -> bool:
        """Whether the claim is false however its wording is taken."""
        if finding.method == "path" and PurePosixPath(claim.path or "").name in claim.text:
            return not _may_not_exist(claim)
        if claim.hedged or claim.firm or not (claim.symbol or claim.code):
            return not claim.hedged
        name = own_name(claim.symbol or "")
        if claim.own_line:
            defined = (
                item for facts in filter(None, map(self.tree.facts, files)) for item in facts.definitions
            )
            return any(item.has_calls and own_name(item.name) == name for item in defined)
        is_code = re.fullmatch(r"[A-Za-z0-9]+(_[A-Za-z0-9]+)+", name) is not None
        is_code = is_code and not any(name in file for file in self._by_name)
        return bool(claim.line) and is_code and not self.tree.files_mentioning(name)

    def _check_in(self, claim: Claim, file: str) -> SourceMatch:
        source = self.tree.source(file)
        if source is None and (claim.line or claim.symbol or claim.code):
            return SourceMatch("unchecked", "path", "the file exists, but cannot be read as text")
        if claim.line is not None:
            length = (source or b"").count(b"\n") + (not (source or b"").endswith(b"\n"))
            if claim.line > length + 1 or (claim.end_line or 0) > length + 10:
                return SourceMatch("wrong", "path", f"the file has {length:,} lines")
        if claim.symbol:
            return check_symbol(self.tree, file, claim)
        if claim.code:
            return check_code(self.tree, file, claim)
        return SourceMatch(
            "confirmed", "path", "the file exists" + (" and has that line" if claim.line else "")
        )

    def _check_folder(self, folder: str, hedged: bool) -> SourceMatch:
        """A name with a slash may be a route or build output, so it is wrong only inside a real folder."""
        parent = folder.removesuffix("/").rpartition("/")[0]
        if f"/{folder}" in self._folder_paths:
            return SourceMatch("confirmed", "path", "the folder exists")
        shortened = any(_has_in_order(path, PurePosixPath(folder)) for path in self._folder_paths.split("\n"))
        if (
            parent
            and f"/{parent}/" in self._folder_paths
            and not (hedged or shortened or _INSTALLED.search(folder))
        ):
            return SourceMatch("wrong", "path", "no such folder")
        return SourceMatch(
            "unchecked", "path", "no such folder, but it may not be meant as one of the tree's"
        )

    def _missing(self, claim: Claim, hedged: bool) -> SourceMatch:
        path = claim.path or ""
        file = PurePosixPath(path)
        if hedged:
            doubt = MAYBE_PROPOSED
        elif path.removeprefix("./") in self._folders or file.name in self._folders:
            doubt = "a folder has that name"
        elif not file.is_relative_to(self.tree.root) and self._may_be_outside(path):
            doubt = "it may lie outside the tree"
        elif similar := self._similar_name(file):
            doubt = f"it may be short for {similar}"
        elif claim.line is None and file.suffix not in self._suffixes:
            doubt = "the tree has no file of that kind"
        elif claim.line is None and "/" not in path and (not claim.firm or path.startswith(("_", "non-"))):
            doubt = "a name alone may be an example"
        elif claim.line is None and (label := _LABEL.fullmatch(path)) and label[1] in self._by_name:
            doubt = f"it may be a label for part of {label[1]}"
        else:
            return SourceMatch("wrong", "path", "no such file")
        return SourceMatch("unchecked", "path", f"no such file, but {doubt}")

    def _similar_name(self, file: PurePosixPath) -> str | None:
        """A file that differs only in letter case, a prefix, one more ending or folders left out."""
        prefix = "" if file.parent.name else r"(\w+_)?"
        name = re.compile(rf"{prefix}{re.escape(file.stem)}(\.\w+)?{re.escape(file.suffix)}", re.IGNORECASE)
        paths = (path for known in filter(name.fullmatch, self._by_name) for path in self._by_name[known])
        return next((path for path in paths if _has_in_order(path.rpartition("/")[0], file.parent)), None)

    def _may_be_outside(self, path: str) -> bool:
        """Whether a path leads through installed or built files, or starts with an imported library."""
        installed = _INSTALLED.search(path)
        if _is_absolute(path) or (installed and installed[0].strip("/") not in self._folders):
            return True
        folder = path.split("/")[0]
        # A package may be named like a file, as `highlight.js` is.
        if folder in self._folders or "." in folder.removesuffix(".js"):
            return False
        users = filter(None, map(self.tree.facts, self._likely_files(folder, [])))
        modules = (item.module for facts in users for item in facts.imports)
        return any(re.match(rf"{re.escape(folder)}([./:]|$)", module) for module in modules)

    def _check_unplaced(self, claim: Claim, cited: list[str]) -> SourceMatch:
        """With no place, what the tree lacks may be a library's, so nothing is wrong."""
        if claim.symbol is None:
            for file in cited:
                if check_code(self.tree, file, claim).verdict == "confirmed":
                    return SourceMatch("confirmed", "text", f"the code is in {file}")
            return SourceMatch("unchecked", "text", "no place is given, and the code is not in a cited file")
        name, owner = own_name(claim.symbol), name_parts(claim.symbol)[-2:-1]
        for facts in filter(None, map(self.tree.facts, self._likely_files(name, cited))):
            for definition in facts.definitions:
                if definition.name.strip("$?!") == name and owner in ([], [definition.owner]):
                    return SourceMatch("confirmed", "syntax", f"defined at {facts.path}:{definition.line}")
        return SourceMatch("unchecked", "syntax", "no place is given, and no definition was found")

    def _likely_files(self, word: str, cited: list[str]) -> Iterator[str]:
        yield from (file for file in cited if self.tree.mentions(file, word))
        yield from islice(filter(self.tree.is_code, self.tree.files_mentioning(word)), MAX_SEARCHED_FILES)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """By the last word of the file's name, since a space ends a path in prose."""
        files = defaultdict(list)
        for path in self.tree.paths:
            files[re.split("[/ ]", path)[-1]].append(path)
        return files

    @cached_property
    def _folder_paths(self) -> str:
        """One on each line, between slashes, so that any stretch of a path can be searched for."""
        return "\n".join({f"/{path.rpartition('/')[0]}/" for path in self.tree.paths})

    @cached_property
    def _folders(self) -> set[str]:
        return {folder for path in self.tree.paths for folder in path.split("/")[:-1]}

    @cached_property
    def _path_words(self) -> set[str]:
        return _words_of("/".join(self.tree.paths))

    @cached_property
    def _suffixes(self) -> set[str]:
        return {PurePosixPath(name).suffix for name in self._by_name}


def _may_not_exist(claim: Claim) -> bool:
    """Nobody proposes to add something at line 40 of a file that has no such line."""
    return claim.imagined or (claim.hedged and (claim.line or 1) == 1)


def _has_in_order(path: str, shortened: PurePosixPath) -> bool:
    for folder in shortened.parts:
        _, found, path = path.partition(folder.strip("+.…") or "/")
        if not found:
            return False
    return True


def _words_of(path: str | None) -> set[str]:
    return set(re.findall(r"[a-z]+", (path or "").lower()))


def _is_absolute(path: str) -> bool:
    return bool(re.match(r"/|[A-Z]:/", path))
