"""Fixing what a run measures, before its trials: each target's tree and each arm's build."""

from functools import partial
from itertools import combinations
from pathlib import Path

from benchlib.servers.builds import identify
from benchlib.study.records import BuildRecord, FileList, TreeRecord
from benchlib.study.run_folder import Manifest, Run
from benchlib.study.schema import Agent, Arm, Study
from benchlib.study.sources import Pin, read_lock_file, write_lock_file
from benchlib.system import cache
from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.tasks.task_kind import kind_of
from benchlib.trees.pinned import Tree, fetch_tree, is_working_tree


def pin_target(run: Run, name: str) -> TreeRecord:
    """Fetches the target once for the run. A failure is recorded and raised."""
    target = run.study.targets[name]
    source = target.source or ""
    with cache.lock("pin", run.manifest.id, source):
        record = run.find(TreeRecord, name)
        if record is None:
            try:
                record = _pin(run, name)
            except RunStopped:
                raise
            except BenchlibError as error:
                record = TreeRecord(target=name, source=source, error=f"target {name}: {error}")
            with cache.lock("pins", run.manifest.id):
                run.save(record)
                write_lock_file(run)
    if record.error:
        raise BenchlibError(record.error)
    return record


def pin_builds(run: Run) -> None:
    """Records each arm's build, without building it."""
    records = [
        run.find(BuildRecord, name) or identify(name, run.study.arms[name], preset)[0]
        for name, preset in run.manifest.presets.items()
    ]
    for record in records:
        record.resumed_unverified = not record.is_identified and bool(run.trial_ids(arm=record.arm))
    _check_arms_differ(run.study, {record.arm: record for record in records})
    for record in records:
        run.save(record)


def changed_sources(run: Run, wanted: Manifest) -> list[str]:
    """Describes each local folder, program or lock file that has changed since the run recorded it."""
    changes = []
    locked = _locked(wanted.study)
    for name, target in wanted.study.targets.items():
        tree = run.find(TreeRecord, name)
        is_snapshot = tree and tree.digest and not tree.last_commit and is_working_tree(target)
        if tree and is_snapshot and fetch_tree(target).digest != tree.digest:
            changes.append(f"the files of target {name} ({target.source}) have changed")
        elif tree and tree.digest and name in locked and locked[name].digest not in (None, tree.digest):
            changes.append(f"lock pins target {name} to another tree")
    for name, preset in wanted.presets.items():
        build = run.find(BuildRecord, name)
        if build and build.origin in ("working tree", "command"):
            now = identify(name, wanted.study.arms[name], preset)[0]
            if now.hash != build.hash:
                changes.append(f"the {build.origin} of arm {name} has changed")
            elif build.nearby_code not in (None, now.nearby_code):
                changes.append(f"the code beside the command of arm {name} has changed")
    return changes


def _pin(run: Run, name: str) -> TreeRecord:
    target = run.study.targets[name]
    pin = _locked(run.study).get(name) or _pin_of_twin(run, name)
    if pin and pin.source != target.source:
        raise BenchlibError(f"{run.study.lock} pins it to {pin.source}, but its source is {target.source}")
    drawn = kind_of(target).draw(target, run.study.seed, pin, partial(_fetch, run, name, pin))
    return TreeRecord(
        target=name,
        source=target.source or "",
        files=len(drawn.tree.lines()),
        **vars(drawn.tree),
        mined=drawn.questions,
        last_commit=drawn.last_commit,
        no_history=drawn.no_history,
    )


def _fetch(run: Run, name: str, pin: Pin | None, commit: str | None) -> Tree:
    target = run.study.targets[name]
    if commit:
        tree = fetch_tree(target.model_copy(update={"ref": commit}))
    else:
        tree = fetch_tree(target, version=pin.version, commit=pin.commit) if pin else fetch_tree(target)
    if pin and pin.digest not in (None, tree.digest):
        raise BenchlibError(f"its files differ from those that {run.study.lock} pins")
    lines = tree.lines()
    if not lines:
        raise BenchlibError(f"{target.source} has no files")
    run.save(FileList(digest=tree.digest, lines=lines))
    return tree


def _locked(study: Study) -> dict[str, Pin]:
    return read_lock_file(Path(study.lock)) if study.lock else {}


def _pin_of_twin(run: Run, name: str) -> Pin | None:
    """Targets that share a repository share its commit, even if the branch moves meanwhile."""
    target = run.study.targets[name]
    for other_name, other in run.study.targets.items():
        if (other.source, other.ref) == (target.source, target.ref):
            twin = run.find(TreeRecord, other_name)
            if twin and twin.digest:
                return Pin(source=twin.source, commit=twin.last_commit or twin.commit, version=twin.version)
    return None


def _check_arms_differ(study: Study, builds: dict[str, BuildRecord]) -> None:
    identities = {name: build.identity for name, build in builds.items()}

    def origin(arm: Arm) -> tuple[object, ...]:
        return (arm.version, arm.checkout, arm.ref, arm.command)

    def all_else(arm: Arm) -> dict[str, object]:
        return arm.model_dump(include={*Agent.model_fields, "server", "env", "headers", "unlisted_tools"})

    for (first, one), (second, other) in combinations(study.arms.items(), 2):
        if study.same_build or identities.get(first) != identities.get(second):
            continue
        if origin(one) != origin(other) or all_else(one) == all_else(other):
            build = builds.get(first)
            sameness = f"resolve to the same build ({build.hash})" if build else "are the same"
            raise BenchlibError(
                f"arms {first} and {second} {sameness}, so there is no change to measure; "
                "set same_build = true if you mean to measure the noise"
            )
