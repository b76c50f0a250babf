"""Which changes to a study would make its stored trials and its new ones incomparable."""

from typing import Any

from benchlib.study.run import Manifest
from benchlib.study.schema import Agent

# Whatever is not listed here affects results, so a new setting is refused until someone has thought about it.
# The top-level agent settings are free because each arm has inherited its own copy.
FREE_IN_STUDY = {
    *Agent.model_fields,
    *("name", "description", "label", "repeats", "max_repeats", "workers"),
    *("baseline", "same_build", "bars", "reports"),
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
