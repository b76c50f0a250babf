"""Does the gate stop broken builds of real codegraph, and let harmless changes through?

    python -m benchmarks.broken_builds --out DIR [--questions written|history] [--count N] [BUILD...]

Each build is codegraph 1.6.1 behind a proxy, or with its installed code edited. It faces the unchanged build
twice: with the demo's written questions and bars, and with what `benchlib ab` asks when it has no question.
To save time it asks fewer questions than `ab` does, and the full number only where those do not decide.
The baseline is measured once. Finished runs in DIR are kept and only judged again, so the command resumes.
It exits with 1 if a broken build passes, or a harmless one does not.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import benchlib
from benchlib.commands.ab import DEFAULT_COUNT
from benchlib.gating.verdict import Gate
from benchlib.running.opening import mark_ended
from benchlib.servers.builds import build_for
from benchlib.servers.workspace import release
from benchlib.study.bars import history_bars
from benchlib.study.loading import read_study
from benchlib.study.run_folder import Run
from benchlib.system import cache
from benchmarks import faulty_proxy
from tests.support.studies import run_in_process

BASELINE = {"server": "codegraph", "version": "1.6.1"}
HISTORY = {"source": "https://github.com/pallets/flask", "ref": "3.1.0", "questions": "history"}
COUNT = 60


class Edit(NamedTuple):
    old: str
    new: str
    file: str = "mcp/tools.js"


_BUDGET = "budget = getExploreOutputBudget(indexedFileCount);"
_FILE_COUNT = "const maxFiles = (0, utils_1.clamp)(args.maxFiles || budget.defaultMaxFiles, 1, 20);"
_RANKING = "const sortedFiles = relevantFiles.sort((a, b) => {"
_READ = "fileContent = (0, fs_1.readFileSync)(absPath, 'utf-8');"
_EXPLORE = "async handleExplore(args) {"
_IS_SOURCE = "function isSourceFile(filePath, overrides) {"
BROKEN_EDITS = {
    "budget-cut-to-a-third": Edit(_BUDGET, f"{_BUDGET} budget.maxOutputChars /= 3;"),
    "ranking-reversed": Edit(_RANKING, _RANKING.replace("(a, b)", "(b, a)")),
    "one-file-only": Edit(_FILE_COUNT, "const maxFiles = 1;"),
    "numbers-off-by-one": Edit("${firstLineNumber + i}", "${firstLineNumber + i + 1}"),
    "reads-a-stale-file": Edit(
        _READ, f"{_READ} fileContent = fileContent.split('\\n').slice(3).join('\\n');"
    ),
    "throws-on-capitals": Edit(_EXPLORE, f"{_EXPLORE} if (/[A-Z]{{2}}/.test(args.query)) throw Error('no');"),
    "explore-hidden": Edit("new Set(['explore'])", "new Set(['node'])"),
    "indexes-nothing": Edit(_IS_SOURCE, f"{_IS_SOURCE} return false;", "extraction/grammars.js"),
}
HARMLESS_EDITS = {
    "reworded-title": Edit("**Exploration: ${query}**", "**Results for: ${query}**"),
    "refactored": Edit(
        _FILE_COUNT, "const maxFiles = Math.min(20, args.maxFiles || budget.defaultMaxFiles);"
    ),
}
BROKEN = [*BROKEN_EDITS, *faulty_proxy.BROKEN_TEXT, *faulty_proxy.BROKEN_MESSAGES]
HARMLESS = [*HARMLESS_EDITS, *faulty_proxy.HARMLESS_TEXT, *faulty_proxy.HARMLESS_MESSAGES]


def written_study() -> dict[str, Any]:
    return read_study("demo").table


def history_study(count: int) -> dict[str, Any]:
    return {
        "name": "history",
        "targets": {"flask": HISTORY | {"mining": {"count": count}}},
        "bars": history_bars(),
    }


def judge(build: str, study: dict[str, Any], folder: Path) -> Gate:
    """The gate's verdict on one build. Its run and the baseline's are kept in `folder`."""
    baseline = _finished(study | {"arms": {"baseline": BASELINE}, "bars": []}, folder / "baseline")
    installed = next(build_for(baseline, "baseline").folder.glob("node_modules/@colbymchenry/codegraph-*"))
    edit, edited = (
        (BROKEN_EDITS | HARMLESS_EDITS).get(build),
        cache.cache_root() / "edited" / str(os.getpid()),
    )
    proxy = [sys.executable, "-S", faulty_proxy.__file__, build, str(installed / "bin/codegraph")]
    kept = {"KEPT_REPLIES": f"{folder}/replies/{{target}}"}
    new = {"server": str(Path(faulty_proxy.__file__).with_suffix(".toml")), "command": proxy, "env": kept}
    try:
        if edit and not _has_ended(folder / build):
            _copy_with_edit(installed, edited, edit)
            new = {"server": "codegraph", "command": [str(edited / "bin/codegraph")]}
        arms = {"baseline": BASELINE, "new": new}
        return benchlib.gate(benchlib.load(_finished(study | {"arms": arms}, folder / build).folder))
    finally:
        cache.remove(edited)


def _copy_with_edit(installed: Path, copy: Path, edit: Edit) -> None:
    # Hard links, because the install is 250 MB. Unlinking the edited file first spares the original.
    shutil.copytree(installed, copy, symlinks=True, copy_function=os.link)
    path = copy / "lib/dist" / edit.file
    code = path.read_text()
    if code.count(edit.old) != 1:
        raise SystemExit(f"{edit.file} should have this once: {edit.old}")
    path.unlink()
    path.write_text(code.replace(edit.old, edit.new))


def _finished(study: dict[str, Any], folder: Path) -> Run:
    if _has_ended(folder):
        return Run.open(folder)
    cache.remove(folder)
    run = run_in_process(study | {"keep_baseline": True}, folder)
    for target in run.study.targets:
        release(run, target)
    mark_ended(run)
    return run


def _has_ended(folder: Path) -> bool:
    return (folder / ".state/ended").exists()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("builds", nargs="*", metavar="BUILD", help=f"of {', '.join(BROKEN + HARMLESS)}")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--questions", choices=["written", "history"])
    parser.add_argument("--count", type=int, default=COUNT, help="questions from history")
    options = parser.parse_args()
    if unknown := set(options.builds) - {*BROKEN, *HARMLESS}:
        parser.error(f"there is no build {min(unknown)}")
    studies = {"written": written_study(), f"history-{options.count}": history_study(options.count)}
    mistakes = 0
    for name, study in studies.items():
        if not name.startswith(options.questions or ""):
            continue
        verdicts = {}
        for build in options.builds or BROKEN + HARMLESS:
            gate = judge(build, study, options.out.resolve() / name)
            asked = name
            if gate.verdict == "inconclusive" and name != "written" and options.count < DEFAULT_COUNT:
                asked = f"history-{DEFAULT_COUNT}"
                gate = judge(build, history_study(DEFAULT_COUNT), options.out.resolve() / asked)
            verdicts[build] = gate.verdict
            is_wrong = (gate.verdict == "pass") != (build in HARMLESS)
            mistakes += is_wrong
            why = "; ".join(each.name for each in gate.all if each.verdict == gate.verdict != "pass")
            print(f"{asked:<13}{build:<30}{gate.verdict:<14}{'WRONG  ' if is_wrong else ''}{why}", flush=True)
        for kind, builds in (("broken", BROKEN), ("harmless", HARMLESS)):
            seen = [verdict for build, verdict in verdicts.items() if build in builds]
            counts = ", ".join(f"{seen.count(each)} {each}" for each in ("fail", "inconclusive", "pass"))
            print(f"{name}: of {len(seen)} {kind} builds, {counts}")
    sys.exit(bool(mistakes))


if __name__ == "__main__":
    main()
