"""Finding, by replay, the first version or commit at which a bar fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchlib.analysis.gate import Gate, gate
from benchlib.analysis.runs import load_run
from benchlib.execution.history import Candidate, commits_between, versions_between
from benchlib.execution.opening import default_folder
from benchlib.execution.plan import Plan, make_plan
from benchlib.execution.start import carry_out
from benchlib.study.bars import Bar
from benchlib.study.errors import BenchlibError, RunStopped, suggest
from benchlib.study.files import user_path
from benchlib.study.lock_file import LOCK_FILE
from benchlib.study.schema import Study

Say = Callable[[str], None]


@dataclass(frozen=True)
class BisectResult:
    last_good: Candidate
    first_bad: Candidate
    # Those between the two, which could not be judged: any of them may be the first.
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
    """From the baseline's build to the judged arm's, unless `good` or `bad` names another.

    Each step is a replay run of its own, in a folder under `out`.
    """
    plan = make_plan(study, runner="replay")
    bars = _chosen_bars(plan.study, bar)
    arm = plan.study.arm_judged_by(bars[0])
    candidates = _candidates(plan, arm, good, bad)
    steps = _Steps(plan, arm, bars, user_path(out).resolve() if out else _new_folder(plan))
    oldest, newest = candidates[0], candidates[-1]
    say(f"{len(candidates)} builds from {oldest.name} to {newest.name}; each step's run is in {steps.folder}")

    at_newest = steps.judge(newest)
    if at_newest.verdict != "fail":
        reasons = "".join(f"\n  {each.name}: {each.reason}" for each in at_newest.bars)
        raise BenchlibError(f"no bar fails by replay at {newest.name}, so there is nothing to find{reasons}")
    failing = {each.name for each in at_newest.bars if each.verdict == "fail"}
    steps.bars = [each for each in bars if each.name in failing]
    say(_line(newest, at_newest))
    at_oldest = steps.judge(oldest)
    if at_oldest.verdict != "pass":
        raise BenchlibError(f"{_line(oldest, at_oldest)}\nName an older build that passes with --good.")
    say(_line(oldest, at_oldest))

    def fails(candidate: Candidate) -> bool | None:
        try:
            judged = steps.judge(candidate)
        except RunStopped:
            raise
        except BenchlibError as error:
            say(f"{candidate.name}: skipped: {error}")
            return None
        say(_line(candidate, judged))
        return None if judged.verdict == "inconclusive" else judged.verdict == "fail"

    return search(candidates, fails)


def search(candidates: Sequence[Candidate], fails: Callable[[Candidate], bool | None]) -> BisectResult:
    """The first passes and the last fails. `fails` gives None for one that cannot be judged."""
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
    # The first step's, so that a target's branch cannot move between steps.
    lock: str | None = None

    def judge(self, candidate: Candidate) -> Gate:
        manifest = self.plan.manifest.model_copy(deep=True, update={"command": None})
        study = manifest.study
        arm = study.arms[self.arm]
        setattr(arm, "ref" if arm.checkout else "version", candidate.revision)
        needs_baseline = any(bar.rule != "every" for bar in self.bars)
        study.baseline = study.baseline_arm if needs_baseline else self.arm
        study.arms = {study.baseline: study.arms[study.baseline], self.arm: arm}
        manifest.presets = {name: preset for name, preset in manifest.presets.items() if name in study.arms}
        study.bars, study.same_build, study.lock = self.bars, True, self.lock or study.lock
        step = replace(self.plan, manifest=manifest)
        run, _ = carry_out(step, self.folder / candidate.name, report=False, quiet=True)
        self.lock = self.lock or str(run.folder / LOCK_FILE)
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
    arm, baseline = plan.study.arms[name], plan.study.arms[plan.study.baseline_arm]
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


def _line(candidate: Candidate, judged: Gate) -> str:
    reasons = "".join(f"\n  {bar.name}: {bar.reason}" for bar in judged.bars if bar.verdict != "pass")
    return f"{candidate.name}: {'skipped' if judged.verdict == 'inconclusive' else judged.verdict}{reasons}"
