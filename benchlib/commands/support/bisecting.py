"""Finding, by replay, the first version or commit at which a bar or a built-in check fails."""

import re
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from benchlib.frames.runs import load_run
from benchlib.gating.verdict import Gate, gate
from benchlib.running.opening import default_folder
from benchlib.running.plan import Plan, make_plan
from benchlib.running.start import carry_out
from benchlib.servers.builds import tool_values
from benchlib.study.bars import Bar
from benchlib.study.loading import StudyFile, recall_values
from benchlib.study.presets import Preset
from benchlib.study.run_folder import MANIFEST, Manifest, Run
from benchlib.study.schema import Study
from benchlib.study.sources import LOCK_FILE
from benchlib.system.environment import expand, fill, user_environment
from benchlib.system.errors import BenchlibError, RunStopped, suggest
from benchlib.system.execute import run_command
from benchlib.system.files import user_path
from benchlib.trees.git import git, inspect, is_bare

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


Say = Callable[[str], None]


@dataclass(frozen=True)
class BisectResult:
    last_good: Candidate
    first_bad: Candidate
    # The builds between the two that could not be judged. Any of them may be the first bad one.
    skipped: Sequence[Candidate]


def bisect(
    study: str | Path,
    *,
    bar: str | None = None,
    good: str | None = None,
    bad: str | None = None,
    out: Path | None = None,
    say: Say = print,
) -> BisectResult:
    """Searches from the baseline's build to the judged arm's, unless `good` or `bad` names another.

    `study` may be a run's folder; then the search asks that run's questions. Each step is a replay run of
    its own, in a folder under `out`.
    """
    earlier = Run.open(study) if (user_path(study) / MANIFEST).is_file() else None
    plan = make_plan(study, runner="replay") if earlier is None else _plan_of(earlier)
    bars = _chosen_bars(plan.study, bar)
    arm = plan.study.arm_judged_by(bars[0])
    candidates = _candidates(plan, arm, good, bad)
    steps = _Steps(plan, arm, bars, user_path(out).resolve() if out else _new_folder(plan))
    oldest, newest = candidates[0], candidates[-1]
    say(f"{len(candidates)} builds from {oldest.name} to {newest.name}; each step's run is in {steps.folder}")

    at_newest = steps.judge(newest)
    counted = at_newest.bars if bar else at_newest.all
    failing = {each.name for each in counted if each.verdict == "fail"}
    if not failing:
        reasons = "".join(f"\n  {each.name}: {each.reason}" for each in at_newest.all)
        raise BenchlibError(f"no bar fails by replay at {newest.name}, so there is nothing to find{reasons}")

    def fails(candidate: Candidate, judged: Gate) -> bool | None:
        verdict = _fails(judged, failing)
        shown = (
            each
            for each in judged.all
            if each.verdict != "pass" and (verdict is None or each.name in failing)
        )
        reasons = "".join(f"\n  {each.name}: {each.reason}" for each in shown)
        say(f"{candidate.name}: {'skipped' if verdict is None else 'fail' if verdict else 'pass'}{reasons}")
        return verdict

    def step(candidate: Candidate) -> bool | None:
        try:
            return fails(candidate, steps.judge(candidate))
        except RunStopped:
            raise
        except BenchlibError as error:
            say(f"{candidate.name}: skipped: {error}")
            return None

    fails(newest, at_newest)
    if fails(oldest, steps.judge(oldest)) is not False:
        raise BenchlibError(
            f"{oldest.name} does not pass either. Name an older build that passes with --good."
        )
    return search(candidates, step)


def _fails(judged: Gate, failing: Collection[str]) -> bool | None:
    """Whether a build fails what the newest one fails. None if some other fault or gap hides that."""
    verdicts = {each.verdict for each in judged.all if each.name in failing}
    if "fail" in verdicts:
        return True
    has_gap = any(check.verdict == "inconclusive" for check in judged.checks)
    return None if has_gap or verdicts - {"pass"} else False


def _plan_of(run: Run) -> Plan:
    """The run's study and presets, on the run's own trees and questions."""
    if run.study.uses_model or run.manifest.imported:
        raise BenchlibError(f"{run.folder} was played by agents; give bisect its study file instead")
    recall_values(run.manifest)
    study = run.study.model_copy(update={"lock": str(run.folder / LOCK_FILE)})
    manifest = Manifest(study=study, presets=run.manifest.presets, rounds=run.manifest.rounds)
    return Plan(StudyFile(study, {}, run.folder / "study.toml", run.folder), manifest, {}, study.bars)


def search(candidates: Sequence[Candidate], fails: Callable[[Candidate], bool | None]) -> BisectResult:
    """Binary search, given that the first build passes and the last fails. None means "cannot tell"."""
    good, bad = 0, len(candidates) - 1
    untried = list(range(1, bad))
    while untried := [place for place in untried if good < place < bad]:
        place = untried.pop(len(untried) // 2)
        verdict = fails(candidates[place])
        if verdict is not None:
            good, bad = (good, place) if verdict else (place, bad)
    return BisectResult(candidates[good], candidates[bad], candidates[good + 1 : bad])


@dataclass
class _Steps:
    plan: Plan
    arm: str
    bars: list[Bar]
    folder: Path
    # Later steps take its trees, so that no branch can move between steps.
    first: Run | None = None

    def judge(self, candidate: Candidate) -> Gate:
        manifest = self.plan.manifest.model_copy(deep=True, update={"command": None})
        study, folder = manifest.study, self.folder / candidate.name
        arm = study.arms[self.arm]
        setattr(arm, "ref" if arm.checkout else "version", candidate.revision)
        baseline = study.baseline_of(self.arm)
        is_compared = any(bar.rule != "every" for bar in self.bars) or study.arms[baseline].has_server
        study.baseline = baseline if is_compared else self.arm
        study.arms = {study.baseline: study.arms[study.baseline], self.arm: arm}
        for kept in study.arms.values():
            kept.baseline = None
        manifest.presets = {name: preset for name, preset in manifest.presets.items() if name in study.arms}
        study.bars, study.same_build, study.keep_baseline = self.bars, True, True
        if self.first:
            study.lock = str(self.first.folder / LOCK_FILE)
        run, _ = carry_out(replace(self.plan, manifest=manifest), folder, report=False, quiet=True)
        self.first = self.first or run
        return gate(load_run(run))


def _chosen_bars(study: Study, name: str | None) -> list[Bar]:
    if not study.bars:
        raise BenchlibError("the study has no bars, so nothing can fail; add one under [[bars]]")
    bars = [bar for bar in study.bars if name is None or bar.name.lower() == name.lower()]
    if not bars:
        raise BenchlibError(
            f'--bar: the study has no bar "{name}"; {suggest(name or "", [bar.name for bar in study.bars])}'
        )
    if len({study.arm_judged_by(bar) for bar in bars}) > 1:
        raise BenchlibError("the study's bars judge several arms; choose one bar with --bar")
    return bars


def _candidates(plan: Plan, name: str, good: str | None, bad: str | None) -> list[Candidate]:
    arm, baseline = plan.study.arms[name], plan.study.arms[plan.study.baseline_of(name)]
    is_earlier_build = baseline is not arm and baseline.server == arm.server
    if arm.version:
        good = good or (baseline.version if is_earlier_build else None)
        return versions_between(plan.manifest.presets[name], good, bad or arm.version)
    if not arm.checkout:
        raise BenchlibError(f"arm {name} has no version and no checkout, so it has no history to search")
    if good is None and is_earlier_build and baseline.checkout:
        good = baseline.ref
    if good is None:
        raise BenchlibError(
            "the baseline names no ref of the checkout; name a commit that passes with --good"
        )
    return commits_between(arm.checkout, good, bad or arm.ref)


def _new_folder(plan: Plan) -> Path:
    manifest = plan.manifest.model_copy(deep=True)
    manifest.study.name += "-bisect"
    return default_folder(replace(plan, manifest=manifest))
