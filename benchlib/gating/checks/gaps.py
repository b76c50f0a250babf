"""Gaps in a measurement, which would otherwise read as a tie between the builds."""

import shlex
from contextlib import suppress
from pathlib import Path

import polars as pl

from benchlib.gating.blind_spots import blind_spots
from benchlib.gating.checks.arms import PLACES, SOURCE, ArmPair
from benchlib.gating.evidence import Evidence
from benchlib.gating.rules import Ruling, listing
from benchlib.study.languages import language_targets
from benchlib.study.records import BuildRecord, TreeRecord
from benchlib.study.run_folder import Run
from benchlib.study.schema import Study
from benchlib.study.settings import read_toml
from benchlib.system.errors import BenchlibError
from benchlib.system.withholding import VARIABLE
from benchlib.trees import git


def something_was_found(pair: ArmPair) -> Ruling | None:
    """A build that finds nothing is no worse than a baseline that finds nothing."""
    arm = pair.baseline if pair.are_builds else pair.arm
    counted = pair.trials.filter("counted", pl.col("server_calls").is_not_null())
    if pair.are_builds and counted.height and not counted["server_calls"].sum():
        return Ruling("inconclusive", "No trial called either build, so the builds were not compared.")
    only_toured = []
    for (target,), trials in counted.group_by("target", maintain_order=True):
        calls, own = pair.calls_of(arm).filter(target=target), trials.filter(arm=arm)
        if _tour_shows_baseline_works(pair, str(target), trials):
            if _found_no_answer(pair, trials):
                only_toured.append(str(target))
            continue
        # Naming places is enough, unless the study says which files' source should come.
        enough = SOURCE if own["answers_missed"].count() and pair.evidence.replayed else PLACES
        found_answers = pair.evidence.replayed and bool(own["recall"].sum())
        is_unread = not calls["places"].count() and enough == PLACES
        if calls.height and not (found_answers or is_unread or (calls["holds"] >= enough).any()):
            reason = f"No source from {target} was found in any response of {arm}, so nothing was measured."
            return Ruling("inconclusive", reason, own["trial"].to_list(), example=pair.example(calls))
        if pair.are_builds and calls.height and _found_no_answer(pair, trials):
            reason = f"Neither {arm} nor {pair.arm} delivered any part of any answer in {target}."
            return Ruling("inconclusive", reason, own["trial"].to_list(), example=pair.example(calls))
    caveat = (
        f"Neither build delivered any part of any answer in {listing(only_toured)}, so recall shows nothing "
        "there. The builds were compared on names from the tree."
    )
    found = Ruling("pass", f"{arm} found something in every target.", caveat=caveat if only_toured else None)
    return found if pair.calls_of(arm).height else None


def _tour_shows_baseline_works(pair: ArmPair, target: str, trials: pl.DataFrame) -> bool:
    """A search by name finds nothing for a commit's message. A written question should be answerable."""
    is_drawn = all(pair.evidence.is_mined((target, task)) for task in trials["task"])
    is_toured = any(old.found and old.target.lower() == target.lower() for old, _ in pair.tours)
    return is_drawn and is_toured


def answers_exist(evidence: Evidence) -> Ruling | None:
    run = evidence.run
    if run is None or not any(task.answer for task in evidence.tasks.values()):
        return None
    if unmatched := [doubt for target in run.study.targets for doubt in run.unmatched_answers(target)]:
        return Ruling("inconclusive", f"T{listing(unmatched, '; ')[1:]}.")
    return Ruling("pass", "Every answer names files that the tree has.")


def whole_study_was_run(evidence: Evidence) -> Ruling | None:
    run, study = evidence.run, evidence.study
    if run is None or study is None or run.manifest.imported:
        return None
    # Another study's own list of targets replaces the one that the run was started with.
    wanted = _targets_as_written(run) if study == run.study or not study.targets else list(study.targets)
    ran = {name.lower() for name in run.study.targets}
    if left_out := [name for name in wanted if name.lower() not in ran]:
        advice = "Run the study again into the same folder, without --only."
        return Ruling("inconclusive", f"The run left out {listing(left_out)}. {advice}")
    if unasked := _unasked_questions(run, study):
        return Ruling("inconclusive", f"The run did not ask {listing(unasked)} as the study words it.")
    return Ruling("pass", "No target or question was left out.")


def builds_are_current(evidence: Evidence) -> Ruling | None:
    """A verdict on an old commit must not be taken for a verdict on the branch."""
    run, study = evidence.run, evidence.study
    if run is None or study is None or run.manifest.imported:
        return None
    stale, unknown, is_known = [], [], False
    for build in run.all(BuildRecord):
        measured = run.study.arms.get(build.arm)
        named = next((arm for name, arm in study.arms.items() if name.lower() == build.arm.lower()), None)
        if measured is None or named is None:
            continue
        arm = named if named.checkout or named.version else measured
        is_known |= build.origin in ("version", "ref")
        if arm.version and arm.version != build.version:
            stale.append(
                f"the study names version {arm.version} for {build.arm}, and the run measured another"
            )
        elif arm.checkout and build.commit and (arm.ref or build.origin == "ref"):
            ref = arm.ref or "HEAD"
            if (now := _commit_now(arm.checkout, ref)) is None:
                unknown.append(f"whether {ref}, the ref of {build.arm}, has moved since the run")
            elif not build.commit.startswith(now):
                moved = f"was {build.commit[:10]} in the run, and is now {now[:10]}"
                stale.append(f"the ref of {build.arm} has moved: {ref} {moved}")
    if stale:
        return Ruling("inconclusive", f"T{listing(stale, '; ')[1:]}. Run the study again into a new folder.")
    if unknown:
        doubt = f"benchlib could not find out {listing(unknown, '; ')}."
        return Ruling("not measured", doubt, caveat=doubt)
    return (
        Ruling("pass", "Each version and ref still means the build that was measured.") if is_known else None
    )


def notes(evidence: Evidence) -> list[str]:
    """What a reader of the verdict should know, though it decides nothing."""
    run, trials = evidence.run, evidence.trials
    slot = ["target", "task", "arm", "repeat"]
    erased = trials.filter(status="error").join(trials.filter("counted"), on=slot, how="semi")["trial"]
    found = []
    if len(erased):
        found.append(
            f"Some trials ended in an error, and a later attempt replaced them: {listing(list(erased))}."
        )
    if run is None:
        return found
    found += blind_spots(evidence.results)
    if trials.filter("counted", ~pl.col("verified"), pl.col("server_calls") > 0).height:
        found.append(
            "Some responses were not matched against the tree, so wrong source in them would go unseen."
        )
    if fell_back := [tree.target for tree in run.all(TreeRecord) if tree.no_history]:
        found.append(
            f"History gave no questions for {listing(fell_back)}, so structural ones were asked. "
            "They may not use the tool that agents use."
        )
    builds = run.all(BuildRecord)
    origins = {(arm.version, arm.checkout, arm.ref) for arm in run.study.arms.values()}
    if len(origins) == len(builds) == 2 and builds[0].is_identified and builds[0].hash == builds[1].hash:
        found.append(
            f"{builds[0].arm} and {builds[1].arm} are the same build, so no change to it was tested."
        )
    if arms := [build.arm for build in builds if build.resumed_unverified]:
        found.append(
            f"The run was resumed, and benchlib cannot tell whether {listing(arms)} changed meanwhile."
        )
    return found


def _commit_now(checkout: str, ref: str) -> str | None:
    # The run may be someone else's, and its URL must not be filled in with this user's secrets.
    if not VARIABLE.search(checkout):
        with suppress(BenchlibError):
            return git.resolve(checkout, ref) or ref
    return None


def _found_no_answer(pair: ArmPair, trials: pl.DataFrame) -> bool:
    if not pair.evidence.replayed:
        return False
    if trials["recall"].count() == trials.height:
        return not trials["recall"].sum()
    sections = pair.evidence.results.sections.join(trials, on="trial", how="semi")
    return bool(trials["answers_missed"].count()) and not (
        sections["is_answer"].any() or trials["recall"].sum()
    )


def _targets_as_written(run: Run) -> list[str]:
    """`--only` takes targets out of the run's settings, but not out of its copy of the study file."""
    names: list[str] = []
    if "--only" in shlex.split(run.manifest.command or ""):
        with suppress(BenchlibError):
            names += read_toml(run.folder / "study.toml").get("targets", {})
            names += language_targets(run.study.languages, Path(run.manifest.study_folder or "."))
    return list(dict.fromkeys(names))


def _unasked_questions(run: Run, study: Study) -> list[str]:
    asked = {
        (target.lower(), question.id): (question.text, question.queries, question.calls)
        for target in run.study.targets
        for question in run.questions(target)
    }
    return [
        f"{name}/{question.id}"
        for name, target in study.targets.items()
        for question in (target.questions if isinstance(target.questions, list) else ())
        if asked.get((name.lower(), question.id)) != (question.text, question.queries, question.calls)
    ]
