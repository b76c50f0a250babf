"""Choosing a run's folder, and creating the run in it or resuming it if the study is still the same."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from benchlib.logs.prices import PRICES, load_prices
from benchlib.running.pins import changed_sources
from benchlib.running.plan import Plan, bars_within
from benchlib.servers.workspace import release
from benchlib.study.loading import storable_copy
from benchlib.study.presets import Preset
from benchlib.study.probe_rules import GREP_AND_READ
from benchlib.study.records import BuildRecord, FileList, IndexRecord, TourRecord, TreeRecord
from benchlib.study.run_folder import MANIFEST, Manifest, Run
from benchlib.study.schema import Agent
from benchlib.study.sources import LOCK_FILE
from benchlib.system import cache, resources
from benchlib.system.environment import scrub_folder
from benchlib.system.errors import BenchlibError
from benchlib.system.files import write_atomically
from benchlib.system.processes import end_orphans

# Whatever is not listed here affects results, so a new setting is refused until someone has thought about it.
# The top-level agent settings are free because each arm has inherited its own copy.
FREE_IN_STUDY = {
    *Agent.model_fields,
    *("name", "description", "label", "repeats", "max_repeats", "workers"),
    *("baseline", "same_build", "keep_baseline", "beside_bm25", "bars", "accept", "reports"),
    *("judge", "languages", "lock", "replace_scarce", "beside_published"),
}
FREE_IN_ARM = {"baseline", "retries"}
FREE_IN_TARGET = {"control", "generated", "group", "tier"}
FREE_IN_QUESTION = {"answer", "kind"}
FREE_IN_PRESET: dict[str, Any] = {
    "description": True,
    "extend": True,
    "tested": True,
    "envelope": True,
    "install": {"version", "versions", "timeout_s"},
    "build": {"timeout_s"},
    "index": {"timeout_s"},
    "serve": {"reuse_env", "start_timeout_s"},
}


def changed_settings(stored: Manifest, wanted: Manifest) -> list[str]:
    """Describes each setting that differs. Adding a target or leaving one out is no difference."""
    shared = [name for name in stored.study.targets if name in wanted.study.targets]
    return _differences("", _affecting(stored, shared), _affecting(wanted, shared))


def _affecting(manifest: Manifest, targets: list[str]) -> dict[str, Any]:
    study = manifest.study
    settings = study.model_dump(exclude=FREE_IN_STUDY | {"arms", "targets"})
    settings["arms"] = {name: arm.model_dump(exclude=FREE_IN_ARM) for name, arm in study.arms.items()}
    settings["presets"] = {arm: p.model_dump(exclude=FREE_IN_PRESET) for arm, p in manifest.presets.items()}
    settings["targets"] = {}
    # An agent's prompt shows each question's tag.
    free = FREE_IN_QUESTION if study.uses_model else {*FREE_IN_QUESTION, "tag"}
    for name in targets:
        target = study.targets[name]
        settings["targets"][name] = target.model_dump(exclude=FREE_IN_TARGET)
        if isinstance(target.questions, list):
            questions = {asked.id: asked.model_dump(exclude=free) for asked in target.questions}
            settings["targets"][name]["questions"] = questions
    return settings


def _differences(key: str, old: Any, new: Any) -> list[str]:
    if old == new:
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            difference
            for name in {**old, **new}
            for difference in _differences(f"{key}.{name}".lstrip("."), old.get(name), new.get(name))
        ]
    if isinstance(old, dict) or isinstance(new, dict):
        return [f"{key} was {'added' if old is None else 'removed' if new is None else 'changed'}"]
    return [f"{key} was {_shown(old)} and is now {_shown(new)}"]


def _shown(value: object) -> str:
    text = "not set" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


_ENDED = "ended"
_MAX_CHANGES_SHOWN = 8
_EARLIER_MAX_OUTPUT_TOKENS = 16000


def default_folder(plan: Plan, parent: Path | None = None) -> Path:
    """`runs/<name>`, or the next free number. An interrupted run of this very study is taken up again."""
    study = plan.study
    sources = [
        *(target.source for target in study.targets.values()),
        *(a.checkout for a in study.arms.values()),
    ]
    inside_source = any(Path.cwd().is_relative_to(source) for source in sources if source)
    parent = parent or (user_data_path("benchlib") if inside_source else Path()) / "runs"
    folders = (parent / (f"{study.name}-{number}" if number > 1 else study.name) for number in count(1))
    passed_over = None
    while not is_unused(folder := next(folders)):
        if run := _interrupted(folder):
            if not (changes := _has_results(run) and _changes(run, plan)):
                return folder
            passed_over = f"Starting afresh, because the unfinished {folder} would not compare: {changes[0]}"
    if passed_over and plan.uses_model:
        print(passed_over, file=sys.stderr)
    return folder


@contextmanager
def opened(plan: Plan, folder: Path) -> Iterator[Run]:
    """Creates or resumes the run in `folder`, and locks it against other commands."""
    if not (is_unused(folder) or (folder / MANIFEST).is_file()):
        raise BenchlibError(f"{folder} holds other files and is not a run; choose a new or empty folder")
    run = Run(folder, plan.manifest.model_copy(deep=True, update={"marks_answers": True}))
    cache.require_space(run.folder, 0, "the run")
    refusal = f"another benchlib command is working on {folder}; wait for it to end"
    with cache.lock_or_refuse(run.scratch / "run.lock", refusal), cache.in_use():
        end_orphans()
        if (folder / MANIFEST).is_file():
            _take_over(Run.open(folder), run, plan)
        run.save_manifest()
        (run.scratch / _ENDED).unlink(missing_ok=True)
        for name, content in _settings_files(plan, run).items():
            write_atomically(run.folder / name, content)
        yield run


def mark_ended(run: Run) -> None:
    (run.scratch / _ENDED).touch()


def is_unused(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and all(p.name.startswith(".") for p in folder.iterdir()))


def _interrupted(folder: Path) -> Run | None:
    try:
        run = Run.open(folder)
    except BenchlibError:
        return None
    # A folder that was copied without its state is no business of this command.
    has_ended = (run.scratch / _ENDED).exists() or not run.scratch.exists()
    return None if has_ended else run


def _has_results(run: Run) -> bool:
    return bool(run.trial_ids()) or run.reports.exists()


def _changes(stored: Run, plan: Plan) -> list[str]:
    if stored.manifest.imported:
        return ["it was imported"]
    edited = [
        f"{name} was edited"
        for name, content in _prompts(plan, stored).items()
        if plan.uses_model
        and (stored.folder / name).is_file()
        and (stored.folder / name).read_bytes() != content
    ]
    wanted = plan.manifest.model_copy(deep=True)
    _keep_earlier_defaults(stored.manifest, wanted, plan)
    changes = changed_settings(stored.manifest, wanted) + edited + _moved_aliases(stored, plan)
    return changes or changed_sources(stored, wanted)


def _keep_earlier_defaults(stored: Manifest, wanted: Manifest, plan: Plan) -> None:
    """Shipped presets and defaults change between releases. A run goes on with those that it began with."""
    available = resources.available("servers", near=plan.source.folder)
    shipped = {name for name, path in available.items() if path.is_relative_to(resources.SHIPPED / "data")}
    wanted.presets |= {
        name: preset
        for name, preset in stored.presets.items()
        if (planned := plan.manifest.presets.get(name))
        and (plan.study.arms[name].server in shipped or _was_completed_from(preset, planned))
    }
    written = plan.source.table
    for name, arm in stored.study.arms.items():
        is_set = "max_output_tokens" in (written | written.get("arms", {}).get(name, {}))
        if name in wanted.study.arms and not is_set and arm.max_output_tokens == _EARLIER_MAX_OUTPUT_TOKENS:
            wanted.study.arms[name].max_output_tokens = arm.max_output_tokens


def _was_completed_from(stored: Preset, planned: Preset) -> bool:
    """Whether they differ only by what benchlib chose when it first tried the server."""
    chosen: dict[str, Any] = {
        **dict.fromkeys(("choose_query", "query", "probe"), True),
        "index": {"calls", "files"},
        "serve": {"warm", "reuse_connection"},
    }
    return planned.choose_query and stored.model_dump(exclude=chosen) == planned.model_dump(exclude=chosen)


def _moved_aliases(stored: Run, plan: Plan) -> list[str]:
    then, now = load_prices(stored.folder), load_prices(plan.source.folder)
    models = {arm.model for arm in plan.study.arms.values()} if plan.uses_model else set()
    return [
        f"the model {model} was {then.resolve(model)} and is now {now.resolve(model)}, by {PRICES}"
        for model in sorted(models)
        if then.resolve(model) != now.resolve(model)
    ]


def _take_over(stored: Run, run: Run, plan: Plan) -> None:
    if not _has_results(stored):
        # A run that never got going, perhaps for a mistake that has now been mended, starts afresh.
        for target in stored.study.targets:
            release(stored, target)
        for name in (*(kind.folder for kind in (BuildRecord, TreeRecord, FileList, IndexRecord)), LOCK_FILE):
            cache.remove(stored.folder / name)
        return
    if changes := _changes(stored, plan):
        listed = "".join(f"\n  {change}" for change in changes[:_MAX_CHANGES_SHOWN])
        raise BenchlibError(
            f"{stored.folder} cannot be resumed, because its results would not compare:{listed}\n"
            "Undo that, or choose another --out."
        )
    old, new = stored.manifest, run.manifest
    new.id, new.created_at, new.marks_answers = old.id, old.created_at, old.marks_answers
    _keep_earlier_defaults(old, new, plan)
    new.rounds = max([new.rounds, *(record.repeat for record in stored.each_trial())])
    _keep_targets(old, new, plan)
    if old.study.repeats == "auto":
        # Its rounds were chosen by looking at the results, which the gate must go on allowing for.
        new.study.repeats = "auto"
        new.study.max_repeats = max(old.study.max_repeats, new.study.max_repeats, new.rounds)
    failures: list[TreeRecord | IndexRecord] = [*stored.all(TreeRecord), *stored.all(IndexRecord)]
    for record in failures:
        if record.error and record.target in plan.study.targets:
            stored.forget(record)
    # Like a trial that crashed, it is attempted again.
    for tour in stored.all(TourRecord):
        if tour.target in plan.study.targets and any(call.crashed for call in tour.calls):
            stored.forget(tour)
    for trial in stored.trial_ids():
        if not stored.is_finished(trial):
            scrub_folder(stored.trial_folder(trial))


def _keep_targets(old: Manifest, new: Manifest, plan: Plan) -> None:
    """Keeps the run's earlier targets, and their bars, when `--only` leaves them out this time."""
    new.study.targets = old.study.targets | new.study.targets
    new.study.bars = bars_within(plan.bars, new.study.targets)
    if "--only" in (words := shlex.split(new.command or "")):
        words[words.index("--only") + 1] = ",".join(new.study.targets)
        new.command = shlex.join(words)


def _prompts(plan: Plan, run: Run) -> dict[str, bytes]:
    """Shipped prompts change between releases. A run that has begun keeps its copies of those."""
    files = resources.available("prompts", "", plan.source.folder) | plan.prompt_files
    prompts = {}
    for name, path in files.items():
        stored = run.folder / "data/prompts" / name
        is_kept = path.is_relative_to(resources.SHIPPED / "data") and stored.is_file() and _has_results(run)
        if path.is_file():
            prompts[f"data/prompts/{name}"] = (stored if is_kept else path).read_bytes()
    return prompts


def _settings_files(plan: Plan, run: Run) -> dict[str, bytes]:
    """The study, prompt and price files that are copied into the run."""
    source = plan.source
    written = storable_copy(source)
    files = {
        "study.toml": written,
        PRICES: load_prices(source.folder).as_toml().encode(),
        **_prompts(plan, run),
    }
    if any(isinstance(target.questions, str) for target in plan.study.targets.values()):
        files[GREP_AND_READ] = resources.find(GREP_AND_READ, source.folder).read_bytes()
    return files
