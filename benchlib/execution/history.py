"""The builds that lie between two of a server's versions or commits, oldest first."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchlib.setup.builds import tool_values
from benchlib.setup.commands import run_command
from benchlib.setup.environment import expand, fill, user_environment
from benchlib.setup.git import git, inspect, is_bare
from benchlib.study.errors import BenchlibError
from benchlib.study.presets import Preset

WORKING_TREE = "working-tree"

# A whole word, so that pre-releases such as 1.2.0-beta.1 are left out.
_RELEASE = re.compile(r"(?<![\w.+-])v?\d+(?:\.\d+)+(?![\w.+-])")


class Candidate(NamedTuple):
    name: str
    # An arm's `version`, or its `ref`; None for a checkout's working tree.
    revision: str | None
    subject: str = ""


def published_versions(preset: Preset) -> list[str]:
    """Releases only, oldest first."""
    if preset.install is None or preset.install.versions is None:
        raise BenchlibError(f"the preset {preset.name} has no install.versions, the command that lists them")
    command = [fill(word, tool_values()) for word in preset.install.versions]
    listing = run_command(command, what=f"listing the versions of {preset.name}", env=user_environment())
    return sorted(set(_RELEASE.findall(listing.stdout)), key=_order)


def versions_between(preset: Preset, good: str | None, bad: str) -> list[Candidate]:
    """The published versions from `good` (by default the first release) to `bad`."""
    published = published_versions(preset)
    good = good or next(iter(published), bad)
    if _order(good) >= _order(bad):
        raise BenchlibError(f"the good version, {good}, must be older than the bad one, {bad}")
    between = [version for version in published if _order(good) < _order(version) < _order(bad)]
    return [Candidate(version, version) for version in (good, *between, bad)]


def commits_between(checkout: str, good: str, bad: str | None) -> list[Candidate]:
    """Along first parents, so that a merged branch is one step. With no `bad`, to the working tree.

    Where `good` has moved on since `bad` branched off, it begins at the fork: what `good` has gained since
    then is no fault of the branch's first commit.
    """
    what, is_local = f"listing the commits of {checkout}", Path(checkout).is_dir()
    with tempfile.TemporaryDirectory() as store:
        folder = Path(checkout if is_local else store)
        if not is_local:
            git("clone", "--quiet", "--bare", "--template=", "--", expand(checkout), store, what=what)

        def log(commits: str, *options: str) -> list[Candidate]:
            asked = ("--no-show-signature", "--format=%H %s", *options, "--end-of-options", commits, "--")
            lines = inspect(folder, "log", *asked, what=what).split("\n")
            return [Candidate(line[:10], *line.split(" ", 1)) for line in lines if line]

        newest = bad or "HEAD"
        since = log(f"{good}..{newest}", "--first-parent", "--reverse")
        candidates = log(f"{since[0].revision}^" if since else newest, "-1") + since
    if bad is None and is_local and not is_bare(Path(checkout)):
        candidates.append(Candidate(WORKING_TREE, None, "changes that are not committed"))
    if len(candidates) < 2:
        raise BenchlibError(f"{newest} has no commit that {good} lacks; the good commit must be the older")
    return candidates


def _order(version: str) -> tuple[tuple[int, ...], bool]:
    """A sort key that puts a pre-release before its release."""
    found = re.fullmatch(r"v?(\d+(?:\.\d+)*)([\w.+!-]*)", version)
    if found is None:
        raise BenchlibError(f'"{version}" is not a version number')
    return tuple(map(int, found[1].split("."))), not found[2]
