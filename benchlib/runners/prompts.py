"""What an agent is asked, from the Jinja templates in `data/prompts/`."""

import traceback
from pathlib import Path

from jinja2 import BaseLoader, Environment, StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from benchlib.study.languages import Tally, source_counts
from benchlib.study.questions import Question, Task
from benchlib.study.records import IndexRecord
from benchlib.study.run_folder import Run
from benchlib.system import resources
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import read_text

SUFFIX = ".jinja"
MAX_TEMPLATE_BYTES = 2**20


def build_prompt(run: Run, target: str, arm: str, task: Task, retry: Tally | None = None) -> str:
    """The first message of a trial. `retry` is the weak attempt that this one follows."""
    settings = run.study.arms[arm]
    preset = run.manifest.presets.get(arm)
    index = run.find(IndexRecord, target, arm)
    return render(
        settings.prompt or run.study.traits.prompt,
        run.folder,
        questions=task.questions,
        target=target,
        language=run.study.targets[target].language,
        test=_as_typed(run.study.targets[target].test),
        arm=settings,
        server=preset.name if preset else None,
        strategy=_filled(preset.hints.strategy, target) if preset else "",
        retry_hints=_filled(preset.hints.retry, target) if preset else "",
        retry=retry,
        loc=source_counts(run, target).loc if run.study.traits.prompt == "language" else None,
        nodes=index.nodes if index else None,
        edges=index.edges if index else None,
    )


def check_prompts(run: Run) -> None:
    """Render each arm's template, so that a mistake in one is found before anything is spent."""
    questions = (Question(id="Q1", text="?"), Question(id="Q2", text="?"))
    for target in list(run.study.targets)[:1]:
        for arm in run.study.arms:
            build_prompt(run, target, arm, Task("Q1", questions[:1]))
            build_prompt(run, target, arm, Task("all", questions), retry=Tally(questions=2))


def render(name: str, near: Path | None, **variables: object) -> str:
    """The template `name`, filled in. An unknown variable is an error that names its line."""
    # A run, and so its templates, may come from someone else.
    environment = SandboxedEnvironment(
        loader=_Templates(near), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    try:
        return environment.get_template(name).render(variables).strip()
    except (TemplateError, ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        # Jinja adds a frame for the template's own line.
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if "prompts/" in frame.filename
        ]
        place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else name
        raise BenchlibError(f"{place}: {error}; a prompt's variables are {', '.join(variables)}") from error


def _as_typed(test: str | None) -> str | None:
    """A target's test command, as an agent could run it."""
    return test and test.replace("{tests}", "TEST_FILES").replace("{junit}", "$TMPDIR/junit.xml")


def _filled(hint: str, target: str) -> str:
    return hint.replace("{target}", target).strip()


class _Templates(BaseLoader):
    """Finds a template as benchlib finds its other data, and reads it however it was saved."""

    def __init__(self, near: Path | None) -> None:
        self.near = near

    def get_source(self, environment: Environment, template: str) -> tuple[str, str, None]:
        known = resources.available("prompts", "", self.near)
        path = known.get(template) or known.get(template + SUFFIX)
        if path is None:
            names = [name.removesuffix(SUFFIX) for name in known]
            raise BenchlibError(
                f'there is no prompt "{template}" in data/prompts; {suggest(template, names)}'
            )
        return read_text(path, MAX_TEMPLATE_BYTES), str(path), None
