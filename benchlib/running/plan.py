"""A checked study, and the most that it can cost. Planning changes nothing."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchlib.frames.metrics import metric_named
from benchlib.gating.bar_mistakes import check_bars
from benchlib.logs.prices import load_prices
from benchlib.runners import replay
from benchlib.study.answer_keys import composed
from benchlib.study.bars import Bar
from benchlib.study.loading import StudyFile, read_study
from benchlib.study.one_line import withheld_server
from benchlib.study.presets import Preset
from benchlib.study.run_folder import Manifest, Run
from benchlib.study.schema import Study
from benchlib.study.validation import check_runnable
from benchlib.system import resources
from benchlib.system.errors import BenchlibError, suggest
from benchlib.trees.registries import newest_version

FIRST_AUTO_ROUNDS = 3


def agents_at_once(study: Study) -> int:
    return study.workers or study.traits.workers


def task_count(study: Study, name: str) -> int:
    return 1 if study.ask == "together" else study.targets[name].question_count


@dataclass(frozen=True)
class Plan:
    source: StudyFile
    manifest: Manifest
    # Templates that arms name by path, by the name under which the run keeps them.
    prompt_files: dict[str, Path]
    # As written: `--only` takes targets out of the study's.
    bars: list[Bar]
    index_only: bool = False

    @property
    def study(self) -> Study:
        return self.manifest.study

    @property
    def most_rounds(self) -> int:
        is_auto = self.study.repeats == "auto" and self.manifest.rounds > 1
        return self.study.max_repeats if is_auto else self.manifest.rounds

    @property
    def trials_per_arm(self) -> int:
        """The most trials that one arm can have, not counting retries after weak answers."""
        return self.most_rounds * sum(task_count(self.study, target) for target in self.study.targets)

    @property
    def uses_model(self) -> bool:
        return self.study.uses_model and not self.index_only

    def unpriced_models(self) -> list[str]:
        prices = load_prices(self.source.folder)
        models = {arm.model for arm in self.study.arms.values()} if self.uses_model else ()
        return sorted(model for model in models if prices.price(model) is None)

    def slot_cap(self, arm: str) -> float:
        """The most that one of the arm's planned trials can cost, with its retry."""
        settings = self.study.arms[arm]
        price = load_prices(self.source.folder).price(settings.model)
        if not self.uses_model or (price is not None and not any(price.rates)):
            return 0.0
        return settings.max_cost_usd * (2 if self.study.traits.retries_weak_answers else 1)

    def most_cost(self) -> float | None:
        """The sum of the trials' caps; None if a model has no price, so that no cap can hold."""
        if self.unpriced_models():
            return None
        return self.trials_per_arm * sum(map(self.slot_cap, self.study.arms))


def make_plan(
    study: str | Path | dict[str, Any],
    *,
    runner: str | None = None,
    model: str | None = None,
    server: str | None = None,
    only: Sequence[str] = (),
    repeats: int | str | None = None,
    workers: int | None = None,
    index_only: bool = False,
) -> Plan:
    server = server and withheld_server(server, Path.cwd())
    options = {"runner": runner, "model": model, "server": server, "repeats": repeats, "workers": workers}
    loaded = read_study(study, server=server, runner=runner, model=model, repeats=repeats, workers=workers)
    check_bars(loaded.study, loaded.path)
    bars = loaded.study.bars
    if only:
        _keep_only(loaded.study, only)
    if loaded.study.traits.retries_weak_answers and not loaded.study.uses_model and not index_only:
        raise BenchlibError("the language benchmark needs an agent; choose a --runner, or --index-only")
    presets = loaded.presets()
    check_runnable(loaded)
    _pin_packages(loaded, presets)
    prompt_files = _adopt_prompts(loaded)
    flags = [
        word for name, value in options.items() if value is not None for word in (f"--{name}", str(value))
    ]
    flags += [*(["--only", ",".join(only)] if only else []), *(["--index-only"] if index_only else [])]
    is_shipped = loaded.path is not None and loaded.path.is_relative_to(resources.SHIPPED / "data")
    manifest = Manifest(
        study=loaded.study,
        presets=presets,
        rounds=_rounds(loaded.study, asked_for=repeats is not None),
        command=shlex.join(["benchlib", "run", str(study) if loaded.path else "study.toml", *flags]),
        study_folder=None if is_shipped else str(loaded.folder),
    )
    if not loaded.study.uses_model and not index_only:
        # It needs no key or program, so a dry run can check it too.
        with loaded.at("runner"):
            replay.check(Run(loaded.folder, manifest))
    return Plan(loaded, manifest, prompt_files, bars, index_only)


def bars_within(bars: Sequence[Bar], targets: Collection[str]) -> list[Bar]:
    return [
        bar.model_copy(update={"targets": [name for name in bar.targets if name in targets]})
        if isinstance(bar.targets, list)
        else bar
        for bar in bars
    ]


def _keep_only(study: Study, only: Sequence[str]) -> None:
    only = list(map(composed, only))
    for name in only:
        if name not in study.targets:
            raise BenchlibError(f'--only: "{name}" is no target of the study; {suggest(name, study.targets)}')
    study.targets = {name: target for name, target in study.targets.items() if name in only}
    study.bars = bars_within(study.bars, only)


def _pin_packages(loaded: StudyFile, presets: dict[str, Preset]) -> None:
    """`npx NAME` may mean another version by the next trial, so the run settles on one."""
    for name, preset in presets.items():
        arm = loaded.study.arms[name]
        has_origin = arm.version or arm.checkout or arm.command or arm.url
        if preset.install and preset.install.package and not has_origin:
            with loaded.at("arms", name, "server"):
                arm.version = newest_version(preset.install.package)


def _adopt_prompts(loaded: StudyFile) -> dict[str, Path]:
    files = {}
    for name, arm in loaded.study.arms.items():
        if arm.prompt and (path := loaded.folder / arm.prompt).is_file():
            arm.prompt = f"arm-{name}-{path.name}"
            files[arm.prompt] = path
    return files


def _rounds(study: Study, asked_for: bool) -> int:
    times_matter = any(metric_named(bar.metric).kind == "time" for bar in study.bars)
    if not study.uses_model and not (asked_for or times_matter):
        return 1
    return FIRST_AUTO_ROUNDS if study.repeats == "auto" else study.repeats
