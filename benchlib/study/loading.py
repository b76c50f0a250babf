"""Reading a study file, with the question sets and presets that it names."""

import copy
import re
import shlex
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from benchlib.study.answer_keys import composed
from benchlib.study.languages import language_targets
from benchlib.study.one_line import preset_of, read_one_line, step_command, withheld_server
from benchlib.study.own_code import anchored_command, keep_apart
from benchlib.study.preset_files import check_placeholders
from benchlib.study.preset_files import read_preset as read_preset
from benchlib.study.presets import Preset
from benchlib.study.questions import DRAWN, QuestionSet
from benchlib.study.run_folder import MANIFEST, Manifest, Run
from benchlib.study.schema import Arm, Study
from benchlib.study.settings import located, name_from, read_toml, validate, where
from benchlib.study.sources import anchored
from benchlib.study.swe_bench import is_task_file, targets_of
from benchlib.system import resources
from benchlib.system.errors import BenchlibError
from benchlib.system.files import is_file, user_path
from benchlib.system.withholding import referred_to, withhold_in

_ORIGIN_KEYS = ("version", "checkout", "ref", "command", "url")


@dataclass(frozen=True)
class StudyFile:
    """A study with its paths made absolute. `path` is None for one that a command or a cell composed."""

    study: Study
    table: dict[str, Any]
    path: Path | None
    folder: Path

    def at(self, *key: str | int) -> AbstractContextManager[None]:
        return located(self.path, *key)

    def presets(self) -> dict[str, Preset]:
        """By arm. An arm that names no origin gets the preset's default version."""
        presets = {}
        folders = [target.source for target in self.study.targets.values() if target.source]
        for name, arm in self.study.arms.items():
            if arm.has_server:
                with self.at("arms", name, "server"):
                    presets[name] = _preset_for(arm, self.folder, folders)
        return presets


def load_study(study: str | Path) -> Study:
    """A study by file or by shipped name. It need not be runnable: a gate on a table has no sources."""
    return read_study(study).study


def read_study(
    study: str | Path | dict[str, Any], *, server: str | None = None, **overrides: Any
) -> StudyFile:
    """`overrides` that are not None replace top-level settings, and `server` an arm's server."""
    path = None if isinstance(study, dict) else resources.named(str(study), "studies")
    table = read_toml(path) if path else copy.deepcopy(dict(study))  # type: ignore[arg-type]
    folder = _folder_of(path) if path else Path.cwd()
    if path:
        table.setdefault("name", name_from(path.stem, "study"))
    options = {key: value for key, value in overrides.items() if value is not None}
    table |= options
    _add_languages(table, path, folder)
    _expand_task_files(table, path, folder)
    _withhold(table, folder)
    loaded = StudyFile(validate(Study, table, path, options), table, path, folder)
    if "runner" in options and loaded.study.runners != [str(options["runner"]).strip().lower()]:
        raise BenchlibError(f"{where(path)}the arms name their own runners, so no other can be chosen")
    if server:
        _replace_server(loaded, withheld_server(server, Path.cwd()))
        loaded = StudyFile(validate(Study, table, path), table, path, folder)
    _check_bars_have_targets(loaded)
    _anchor(loaded)
    return loaded


def server_origin(server: str) -> dict[str, str]:
    """The arm's keys for a `--server` option. A preset's name or file may end in `@VERSION`."""
    versioned = re.fullmatch(r"(.+\.toml|[^\s@:]+)@([^\s/@]+)", server)
    keys = {"server": server}
    if versioned and not is_file(server):
        keys = {"server": versioned[1], "version": versioned[2]}
    if is_file(keys["server"]):
        keys["server"] = str(Path(keys["server"]).absolute())
    return keys


def storable_copy(loaded: StudyFile) -> bytes:
    """The study as it was written, unless values have to be withheld from it."""
    table = loaded.table
    if loaded.path:
        _withhold(table := read_toml(loaded.path), loaded.folder)
        if table == read_toml(loaded.path):
            return loaded.path.read_bytes()
    return tomli_w.dumps(table).encode()


def recall_values(manifest: Manifest) -> None:
    """Reads the user's files again, for the values that a run refers to. Any that is gone stays unset."""
    if all(referred_to(manifest.model_dump_json(include={"presets": True, "study": {"arms"}})).values()):
        return
    folder = Path(manifest.study_folder or "")
    for arm in manifest.study.arms.values():
        with suppress(BenchlibError):
            if arm.server and not read_one_line(arm.server, folder):
                read_preset(arm.server, folder)
    for study_file in shlex.split(manifest.command or "")[2:3]:
        with suppress(BenchlibError):
            _withhold(read_toml(folder / Path(study_file).name), folder)


def _folder_of(path: Path) -> Path:
    """A run's copy of its study takes its paths and its withheld values from where the original was."""
    if path.name == "study.toml" and path.with_name(MANIFEST).is_file():
        manifest = Run.open(path.parent).manifest
        if manifest.study_folder and Path(manifest.study_folder).is_dir():
            recall_values(manifest)
            return Path(manifest.study_folder)
    return path.parent


def _withhold(table: dict[str, Any], folder: Path) -> None:
    for arm in table["arms"].values() if isinstance(table.get("arms"), dict) else ():
        withhold_in(arm)
        if isinstance(arm, dict) and isinstance(arm.get("server"), str):
            # A mistake is reported with its line when the server is read.
            with suppress(BenchlibError):
                arm["server"] = withheld_server(arm["server"], folder)


def _add_languages(table: dict[str, Any], path: Path | None, folder: Path) -> None:
    names, own = table.get("languages"), table.get("targets", {})
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, list) and isinstance(own, dict) and all(isinstance(n, str) for n in names)):
        return
    with located(path, "languages"):
        targets = language_targets(names, folder, replace_scarce=table.get("replace_scarce") is True)
    for name, target in own.items():
        listed = targets.get(name, {})
        if isinstance(target, dict) and "source" in target:
            listed = {key: value for key, value in listed.items() if key not in ("ref", "subfolder")}
        targets[name] = listed | target if isinstance(target, dict) else target
    table["targets"] = targets


def _expand_task_files(table: dict[str, Any], path: Path | None, folder: Path) -> None:
    targets = table.get("targets")
    for name, target in list(targets.items()) if isinstance(targets, dict) else ():
        if isinstance(target, dict) and is_task_file(target.get("questions")):
            del table["targets"][name]
            with located(path, "targets", name, "questions"):
                expanded = targets_of(name, target, folder)
                if twice := expanded.keys() & table["targets"].keys():
                    raise BenchlibError(f'its target "{min(twice)}" is in the study already')
            table["targets"] |= expanded


def _replace_server(loaded: StudyFile, server: str) -> None:
    if loaded.study.traits.published:
        # The other arms are not run again: their published figures stand beside this one's.
        settings = server_origin(server)
        line = read_one_line(settings["server"], Path.cwd())
        name = name_from(line.name if line else Path(server).name.removesuffix(".toml"), "server")
        loaded.table.update(arms={name: settings}, beside_published=True)
        loaded.table.pop("baseline", None)
        return
    served = [name for name, arm in loaded.study.arms.items() if arm.has_server]
    if len(served) > 1:
        served = [name for name in served if name != loaded.study.baseline_arm]
    if len(served) != 1:
        raise BenchlibError(
            f"--server needs one arm that has a server, the baseline aside; this study has {len(served)}"
        )
    arms = loaded.table["arms"] = {composed(name): arm for name, arm in loaded.table["arms"].items()}
    kept = {key: value for key, value in arms[served[0]].items() if key not in _ORIGIN_KEYS}
    arms[served[0]] = kept | server_origin(server)


def _check_bars_have_targets(loaded: StudyFile) -> None:
    """Not in the schema, since `--only` can leave a run's bar with none; it is then not measured."""
    for place, bar in enumerate(loaded.study.bars):
        if bar.targets is not None and not loaded.study.targets_judged_by(bar):
            raise BenchlibError(
                f'{where(loaded.path, ("bars", place, "targets"))}bar "{bar.name}" has no targets; '
                "list some, or set control = true on one"
            )


def _anchor(loaded: StudyFile) -> None:
    """Paths in a study are relative to its file, not to wherever the command is run."""
    study, folder = loaded.study, loaded.folder
    for name, target in study.targets.items():
        if target.source:
            with loaded.at("targets", name, "source"):
                target.source = anchored(target.source, folder)
        if target.mining.file:
            target.mining.file = str(folder / user_path(target.mining.file))
        if isinstance(target.questions, str) and target.questions not in DRAWN:
            with loaded.at("targets", name, "questions"):
                path = resources.named(target.questions, "questions", near=folder)
            target.questions = validate(QuestionSet, read_toml(path), path).questions
    for arm in study.arms.values():
        arm.checkout = arm.checkout and anchored(arm.checkout, folder)
        arm.command = arm.command and anchored_command(arm.command, folder)
    study.reports = [str(folder / user_path(notebook)) for notebook in study.reports]
    if missing := [notebook for notebook in study.reports if not Path(notebook).is_file()]:
        raise BenchlibError(f"{where(loaded.path, ['reports'])}{missing[0]}: no such notebook")
    study.lock = study.lock and anchored(study.lock, folder)
    study.judge.server_source = study.judge.server_source and anchored(study.judge.server_source, folder)
    if "/" in study.claude.program:
        study.claude.program = str(folder / user_path(study.claude.program))


def _preset_for(arm: Arm, folder: Path, sources: list[str]) -> Preset:
    if line := arm.server and read_one_line(arm.server, folder):
        preset = preset_of(line, arm, sources)
    else:
        preset = read_preset(arm.server, folder) if arm.server else Preset(name="server")
    if arm.query:
        preset.query, preset.choose_query = arm.query.model_copy(deep=True), True
    if arm.index or arm.index_calls:
        commands = [step_command(words, preset, arm, folder, sources) for words in arm.index]
        calls = [call.model_copy(deep=True) for call in arm.index_calls]
        preset.index = preset.index.model_copy(update={"commands": commands, "calls": calls})
    if line:
        keep_apart(preset, arm, line.folder, line.env)
    elif arm.index:
        keep_apart(preset, arm, folder, {})
    if arm.build and preset.build:
        preset.build.commands = arm.build
    if arm.unlisted_tools and not preset.unlisted_probe:
        raise BenchlibError(f"the preset {preset.name} has no [unlisted_probe] tables for unlisted_tools")
    if arm.unlisted_tools or arm.runner != "replay":
        # With an agent, probes only examine the index afterwards, for which any tool will do.
        preset.probe = preset.probe | preset.unlisted_probe
    preset.env = preset.env | arm.env
    preset.serve = preset.serve.model_copy(update={"headers": preset.serve.headers | arm.headers})
    if arm.url:
        # Whoever runs a remote server also indexes for it, unless a tool does.
        preset.serve.url = arm.url
        preset.index = preset.index.model_copy(update={"prepare": [], "commands": [], "stats": None})
    elif not any(getattr(arm, key) for key in _ORIGIN_KEYS) and preset.install and not preset.program:
        arm.version = preset.install.version
    _check_origin(arm, preset)
    check_placeholders(preset)
    return preset


def _check_origin(arm: Arm, preset: Preset) -> None:
    if arm.checkout and not preset.build:
        raise BenchlibError(f"the preset {preset.name} has no [build] table, so it cannot build a checkout")
    if arm.version:
        if not preset.install:
            raise BenchlibError(f"the preset {preset.name} has no [install] table, so it takes no version")
        if "{version}" not in preset.install.model_dump_json(include={"commands", "program"}):
            raise BenchlibError(f"the preset {preset.name} does not use {{version}} in its [install] table")
        if not re.fullmatch(r"v?\d[\w.+!-]*", arm.version):
            raise BenchlibError(
                f'version = "{arm.version}" could mean another build tomorrow; give its number'
            )
    package = preset.install and preset.install.package
    has_program = arm.version or arm.checkout or arm.command or preset.program or package
    if not (has_program or preset.serve.url) and "{program}" in preset.serve.command:
        serving = shlex.join(preset.serve.command)
        raise BenchlibError(
            f"{preset.name} is served by {serving}; give the arm a version, checkout or command"
        )
