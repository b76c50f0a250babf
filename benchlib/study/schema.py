"""A study's settings. A docstring under a field is its entry in the reference."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from benchlib.study.bars import Bar
from benchlib.study.call_lines import parse_call
from benchlib.study.presets import Location, Seconds, SetupCall
from benchlib.study.questions import CHANGES, Mining, Question, ToolCall
from benchlib.study.runner_table import FILE_TOOLS as FILE_TOOLS
from benchlib.study.runner_table import RUNNERS, WRITING_TOOLS, RunnerName
from benchlib.study.settings import (
    AnyCase,
    Command,
    Commands,
    Name,
    Reference,
    Settings,
    ShellLine,
    Strings,
    listed,
)
from benchlib.study.study_kinds import KINDS, KindName, StudyKind
from benchlib.system.errors import suggest

Effort = Annotated[Literal["low", "medium", "high", "xhigh", "max"], AnyCase]
Count = Annotated[int, Field(ge=1)]


class Agent(Settings):
    """How an agent works. Set at the top of a study for all arms, or in one arm."""

    runner: Annotated[RunnerName, AnyCase] = "replay"
    """What plays the agent. Arms may have different agents, but replay cannot be mixed with them."""
    model: str = "sonnet"
    """A model's id, or an alias from the price table."""
    effort: Effort | None = None
    """By default the model's own."""
    tools: Strings | None = None
    """Built-in tools: by default Grep, Glob, Read, any Agent, and for code changes Edit, Write and Bash."""
    server_tools: Strings | None = None
    """The server's tools that the agent gets; by default all."""
    instructions: str = ""
    """Added to the system prompt."""
    prompt: str | None = None
    """A template: a name in `data/prompts/`, or a file."""
    name_server: bool | None = None
    """Tell the agent to use the server. By default on where builds are compared, else off."""
    subagent: Literal["Explore"] | None = None
    """With Claude Code, have this subagent do the work."""
    keep_claude_md: bool = False
    """Give the agent the tree's CLAUDE.md."""
    max_turns: Count = 40
    """Model requests in a trial."""
    max_calls: Count | None = None
    """Tool calls in a trial."""
    max_server_calls: Count | None = None
    """Server calls in a trial."""
    max_seconds: Seconds = 900
    """A trial's time."""
    max_cost_usd: Annotated[float, Field(gt=0)] = 2.0
    """A trial's cost. The request that crosses it is the last."""
    max_output_tokens: Count = 64000
    """For one reply, its thinking included, on the `api` runner."""
    caching: bool = True
    """Prompt caching."""
    retries: Annotated[int, Field(ge=0)] = 8
    """For a request that meets a rate limit, overload or a broken connection."""
    base_url: Location | None = None
    """A server that speaks the Messages API; by default `ANTHROPIC_BASE_URL`, then Anthropic's."""


class Arm(Agent):
    """One condition. With no `server`, `command` or `url`, the agent has its built-in tools alone."""

    server: Location | None = None
    """A preset's name or file, a command, a URL, or an `mcpServers` file (`FILE.json#NAME` picks one)."""
    query: Annotated[ToolCall | None, BeforeValidator(parse_call)] = None
    """The call that takes a query, as in `"search text={query}"`. benchlib fills in the arguments it can."""
    index: Commands = []
    """Commands that index the tree, in place of the preset's."""
    index_calls: Annotated[
        list[Annotated[SetupCall, BeforeValidator(parse_call)]], BeforeValidator(listed)
    ] = []
    """Tool calls that index the tree, in place of the preset's."""
    build: Commands = []
    """Commands that build a `checkout`, in place of the preset's."""
    version: str | None = None
    """A published version, installed by the preset."""
    checkout: Location | None = None
    """The server's source, a folder or a git URL, built by the preset in a copy."""
    ref: str | None = None
    """The branch, tag or commit of `checkout`; with none, a folder's working tree as it is."""
    command: Command | None = None
    """A program that you have, as the preset's `{program}`; with no preset, the whole serving command."""
    url: Location | None = None
    """A server that is already running."""
    headers: dict[str, str] = {}
    """Sent with each request to `url`."""
    env: dict[str, str] = {}
    """Variables for the server, over the preset's."""
    unlisted_tools: bool = False
    """Under replay, ask mined questions through the preset's `unlisted_probe` tables, as no agent could."""
    baseline: Reference | None = None
    """The arm that this one is compared with; by default the baseline among the arms of its runner."""

    @property
    def has_server(self) -> bool:
        return bool(self.server or self.command or self.url)

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        origins = [name for name in ("version", "checkout", "command", "url") if getattr(self, name)]
        if len(origins) > 1:
            raise ValueError(f"{' and '.join(origins)} each say where the server comes from; keep one")
        if self.ref and not self.checkout:
            raise ValueError("ref needs a checkout")
        if (self.version or self.checkout) and not self.server:
            raise ValueError(f"{origins[0]} needs a server, whose preset says how to install or build it")
        return self


class Target(Settings):
    """A source tree and what is asked about it."""

    source: Location | None = None
    """`npm:name@version`, `pypi:name==version`, a git URL or a folder."""
    ref: str | None = None
    """A git branch, tag or commit. For questions from history, the last commit that is read."""
    pin: str | None = None
    """For questions from history, the commit whose tree is asked about. By default it is chosen."""
    subfolder: str | None = None
    """Use only this folder of the source."""
    control: bool = False
    """No change is expected here; see a bar's `targets`."""
    generated: Strings = []
    """Globs of generated files."""
    questions: list[Question] | str = []
    """The questions, a set's name or file, `"history"`, `"mined"` or `"changes"`."""
    mining: Mining = Mining()
    """How mined questions are drawn."""
    test: ShellLine | None = None
    """For code changes, the shell command that runs `{tests}` and writes the JUnit file `{junit}`."""
    setup: Annotated[list[ShellLine], BeforeValidator(listed)] = []
    """For code changes, shell commands that install dependencies. They run once, with the network."""
    sandbox: Command | None = None
    """For code changes, a wrapper such as `docker run ...`, in place of bubblewrap or macOS's sandbox."""
    language: str | None = None
    """The language's name in reports."""
    group: str | None = None
    """The language's group."""
    tier: int | None = None
    """1 for a programming language, 2 for a helper language."""
    extensions: Strings = []
    """The language's files: endings such as `.go`, or whole names such as `Makefile`."""
    by_content: dict[str, str] = {}
    """For an ending that languages share, a regular expression that this language's files match."""

    @model_validator(mode="after")
    def _distinct_questions(self) -> Self:
        if isinstance(self.questions, list):
            _distinct("question", [question.id for question in self.questions])
        return self

    @model_validator(mode="after")
    def _changes_have_a_test(self) -> Self:
        if self.questions == CHANGES and not self.test:
            raise ValueError('code changes need a command, as in test = "pytest {tests} --junitxml {junit}"')
        if self.questions != CHANGES and (self.test or self.setup or self.mining.commits or self.mining.file):
            raise ValueError('test, setup, mining.commits and mining.file need questions = "changes"')
        return self

    @property
    def drawn_from(self) -> str | None:
        """In a loaded study, its key in `questions.DRAWN`; None if its questions are written."""
        return self.questions if isinstance(self.questions, str) else None

    @property
    def question_count(self) -> int:
        return self.mining.count if self.drawn_from else len(self.questions)


class ClaudeCode(Settings):
    """The client that the `headless` and `interactive` runners drive."""

    program: str = "claude"
    """A name on PATH, or a path."""
    user_config: bool = False
    """Use your own logged-in configuration, in place of a key or token. It is not edited."""
    user_hooks: bool = False
    """With `user_config`, keep your hooks."""
    user_servers: bool = False
    """With `user_config`, keep your other MCP servers."""
    tool_search: bool = False
    """Defer servers' tools behind ToolSearch, in every arm."""
    background_subagents: bool = True
    """Let subagents run in the background, as the client does by default."""


class Judge(Settings):
    """The model that grades answers."""

    runner: Annotated[Literal["api", "headless"], AnyCase] = "api"
    """How it is reached."""
    model: str = "opus"
    """A model's id, or an alias from the price table."""
    effort: Effort | None = None
    """By default the model's own."""
    max_turns: Count = 12
    """Model requests for one verdict."""
    max_cost_usd: Annotated[float, Field(gt=0)] = 1.0
    """The cost of one verdict."""
    max_output_tokens: Count = 64000
    """As for an agent."""
    base_url: Location | None = None
    """As for an agent."""
    server_source: str | None = None
    """The server's own source, a folder or git URL, from which the judge suggests fixes."""


class Study(Agent):
    """Targets, arms, repeats and bars."""

    name: Name
    """Names the run and its report; by default the file's name."""
    description: str = ""
    """A line for the report."""
    kind: Annotated[KindName, AnyCase] = "ab"
    """Chooses the notebooks: `report_<kind>.ipynb`, and for `languages` also `run_language.ipynb`."""
    repeats: Count | Literal["auto"] = 3
    """Rounds. `"auto"` adds rounds until the bars are decided. Replay runs one, unless a bar is on time."""
    max_repeats: Annotated[int, Field(ge=3)] = 10
    """The most rounds that `"auto"` runs."""
    until_decided: bool = False
    """With agents, stop once the result is decided. Running out of budget is then a normal end too."""
    ask: Annotated[Literal["separately", "together"], AnyCase] = "separately"
    """Whether each question has its own trial, or one agent answers all of a target's."""
    seed: int = 0
    """For the order of arms and the sample of mined questions."""
    baseline: Reference | None = None
    """The arm that the others are compared with; by default the first."""
    same_build: bool = False
    """Allow identical arms: an A/A run, which shows the set-up's noise."""
    keep_baseline: bool = False
    """Under replay, keep the baseline's responses for later runs, which then have no times for it."""
    beside_bm25: bool = False
    """Also show BM25's recall on the questions from history. It is no part of the verdict."""
    only_questions: dict[Name, Strings] = {}
    """By target, the ids of the only questions to ask. Such a run is a look, and has no verdict."""
    workers: Count | None = None
    """Agents at work at once: by default 9 for `languages`, else 1, so that timings compare."""
    languages: Strings = []
    """Adds a target for each language: names, `"all"`, or a file like `data/languages.toml`."""
    replace_scarce: bool = False
    """Where a language's listed repository has little or none of it, take that of the study `retrieval`."""
    beside_published: bool = False
    """For `retrieval` and `searches`, also show the published arms' figures. `--server` sets it."""
    label: Name | None = None
    """For `languages`, the x of the reports' folder `v<x>`; by default the server's version."""
    lock: str | None = None
    """An earlier run's `sources.lock`, whose commits pin the targets."""
    claude: ClaudeCode = ClaudeCode()
    """The Claude Code client."""
    judge: Judge = Judge()
    """The judge that `benchlib grade` uses."""
    arms: Annotated[dict[Name, Arm], Field(min_length=1)]
    """The conditions, by name."""
    targets: dict[Name, Target] = {}
    """The source trees, by name."""
    bars: list[Bar] = []
    """The gate's pass conditions."""
    accept: Strings = []
    """Findings of the built-in checks that are intended: a tool's or a folder's name, or a whole check's."""
    reports: Strings = []
    """Your own notebooks, each exported beside the usual report under its own name."""

    @property
    def traits(self) -> StudyKind:
        return KINDS[self.kind]

    @property
    def uses_model(self) -> bool:
        return self.runner != "replay"

    @property
    def writes(self) -> bool:
        """Whether any of its tasks are code changes."""
        return any(target.test for target in self.targets.values())

    @property
    def baseline_arm(self) -> str:
        return self.baseline or next(iter(self.arms))

    @property
    def runners(self) -> list[str]:
        return list(dict.fromkeys(arm.runner for arm in self.arms.values()))

    def arms_played_by(self, *runners: str) -> dict[str, Arm]:
        return {name: arm for name, arm in self.arms.items() if arm.runner in runners}

    def baseline_of(self, name: str) -> str:
        """The arm that `name` is compared with. For a baseline, that is the arm itself.

        Where a study mixes agents, each has its own baseline: its first arm, or the study's baseline.
        An agent with only one arm is compared with the study's baseline.
        """
        if name not in self.arms:
            return self.baseline_arm
        if chosen := self.arms[name].baseline:
            return chosen
        if any(arm.baseline == name for arm in self.arms.values()):
            return name
        peers = list(self.arms_played_by(self.arms[name].runner))
        return self.baseline_arm if self.baseline_arm in peers or len(peers) == 1 else peers[0]

    def is_judged(self, name: str) -> bool:
        return self.baseline_of(name) != name or any(self.arm_judged_by(bar) == name for bar in self.bars)

    def arm_judged_by(self, bar: Bar) -> str:
        others = [name for name in self.arms if name != self.baseline_of(name)]
        return bar.arm or (others[-1] if others else self.baseline_arm)

    def targets_judged_by(self, bar: Bar) -> list[str]:
        if bar.targets == "control":
            return [name for name, target in self.targets.items() if target.control]
        return list(self.targets if bar.targets is None else bar.targets)

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        _distinct("arm", list(self.arms))
        _distinct("target", list(self.targets))
        _known("baseline", self.baseline, list(self.arms))
        for name, arm in self.arms.items():
            _known(f"arms.{name}.baseline", arm.baseline, list(self.arms))
        for bar in self.bars:
            _known(f'bar "{bar.name}": arm', bar.arm, list(self.arms))
            for target in bar.targets if isinstance(bar.targets, list) and self.targets else []:
                _known(f'bar "{bar.name}": target', target, list(self.targets))
        return self

    @model_validator(mode="after")
    def _arms_inherit(self) -> Self:
        """Afterwards an arm says all there is to say about its agent."""
        builds = {
            (arm.server, arm.version, arm.checkout, arm.ref, str(arm.command), arm.url, str(arm.env))
            for arm in self.arms.values()
            if arm.has_server
        }
        for arm in self.arms.values():
            for field in Agent.model_fields.keys() - arm.model_fields_set:
                setattr(arm, field, getattr(self, field))
            if arm.tools is None:
                usual = RUNNERS[arm.runner].default_tools + (WRITING_TOOLS if self.writes else ())
                arm.tools = list(dict.fromkeys(usual))
            if arm.name_server is None:
                arm.name_server = len(builds) > 1 or self.same_build
        if len(self.runners) > 1 and (replayed := self.arms_played_by("replay")):
            raise ValueError(
                f"replay has no agent, so it cannot be compared with one; give {', '.join(replayed)} a runner"
            )
        if self.runner not in self.runners:
            self.runner = self.runners[0]
        return self

    @model_validator(mode="after")
    def _changes_can_be_made(self) -> Self:
        if self.writes and self.ask == "together":
            raise ValueError('each code change starts from its own commit; remove ask = "together"')
        for name, arm in self.arms.items() if self.writes else ():
            if not (arm.has_server or any(tool.startswith(WRITING_TOOLS) for tool in arm.tools or ())):
                raise ValueError(f"arm {name} could not change any code; give it {', '.join(WRITING_TOOLS)}")
        return self


def _distinct(what: str, names: list[str]) -> None:
    # They name folders, and macOS ignores letter case.
    seen: set[str] = set()
    for name in names:
        if name.lower() in seen:
            raise ValueError(f'two {what}s are named "{name}", letter case aside')
        seen.add(name.lower())


def _known(what: str, name: str | None, names: list[str]) -> None:
    if name is not None and name not in names:
        raise ValueError(f'{what} "{name}" is not in the study; {suggest(name, names)}')
