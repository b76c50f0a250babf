"""What a language benchmark's `v<x>` folder holds. Each MCP arm has a folder of its own."""

import re

from markdown_it import MarkdownIt

from benchlib.analysis.languages import explorer_arm, mcp_arms
from benchlib.reporting.index_files import index_files
from benchlib.reporting.method import build_version
from benchlib.reporting.pages import Page
from benchlib.reporting.rendering import whole_page
from benchlib.reporting.scorecards import scorecard
from benchlib.study.records import BuildRecord
from benchlib.study.run import Run

# A scorecard quotes a model, so its HTML, links and images stay text.
_SCORECARD_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable(["link", "image", "autolink"])


def version(run: Run, arm: str | None) -> str:
    """`v` and the study's label, or else what is known of the server's build."""
    build = run.find(BuildRecord, arm) if arm else None
    label = (
        run.study.label or (build and (build_version(run, build) or (build.commit or build.hash)[:8])) or "0"
    )
    return "v" + re.sub(r"^v(?=\d)", "", re.sub(r"[^\w.+-]+", "-", label))


def folders(run: Run) -> dict[str, str | None]:
    """Each folder's name, and its MCP arm."""
    arms = mcp_arms(run.study)
    if len(arms) < 2:
        return {version(run, next(iter(arms), None)): next(iter(arms), None)}
    return {f"{version(run, arm)}-{arm}": arm for arm in arms}


def pages(run: Run) -> list[Page]:
    found = []
    for folder, arm in folders(run).items():
        found.append(Page("report_languages", f"{folder}/SUMMARY", {"arm": arm}, targets=()))
        found += [
            Page("report_language", f"{folder}/{target}", {"arm": arm, "target": target}, targets=(target,))
            for target in run.study.targets
        ]
        if arm:
            found.append(
                Page("report_improvements", f"{folder}/IMPROVEMENTS", {"arm": arm}, targets=(), private=True)
            )
    return found


def files(run: Run, public: bool) -> dict[str, str]:
    """The index's files and the scorecards, by path. Scorecards quote source, so they are never public."""
    found: dict[str, str] = {}
    for folder, arm in folders(run).items():
        for target in run.study.targets:
            if arm:
                texts = index_files(run, target, arm, public)
                found |= {f"{folder}/{target}/{name}": text for name, text in texts.items()}
            if not public:
                found |= _scorecards(run, folder, target, arm)
    return found


def _scorecards(run: Run, folder: str, target: str, mcp: str | None) -> dict[str, str]:
    found = {}
    for side, arm in (("mcp", mcp), ("explorer", explorer_arm(run.study))):
        for repeat in range(1, run.manifest.rounds + 1):
            if arm and (text := scorecard(run, target, arm, repeat, version(run, mcp))):
                place = folder if repeat == 1 else f"{folder}/round-{repeat}"
                found[f"{place}/{target}-{side}.md"] = text
                found[f"{place}/{target}-{side}.html"] = whole_page(_SCORECARD_MARKDOWN.render(text))
    return found
