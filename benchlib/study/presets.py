"""A preset: how one MCP server is installed or built, indexed, served and stopped."""

import re
from typing import Annotated
from urllib.parse import parse_qsl

from pydantic import AfterValidator, Field

from benchlib.study.probe_rules import Probes, Reader
from benchlib.study.questions import ToolCall
from benchlib.study.settings import Command, Commands, Settings, Strings
from benchlib.system.withholding import VARIABLE, is_secret_name

# The presets that come with benchlib to be measured against: keyword search, and a control.
BASELINES = ("bm25", "ranked-grep", "query-blind")
# Before an absolute path, it names the server's own copy of that file or folder.
COPY_OF = "{data}/copy-of"


def _no_password(url: str) -> str:
    found = re.match(r"https?://([^/@]+)@", url)
    if found and not VARIABLE.search(found[1]) and (":" in found[1] or len(found[1]) >= 20):
        raise ValueError("the URL's password would be stored in the run; take it from a variable: ${NAME}")
    for name, value in parse_qsl(url.partition("?")[2]) if re.match(r"https?://", url) else ():
        if is_secret_name(name) and not VARIABLE.search(value):
            raise ValueError(f"{name} would be stored in the run; take the secret from a variable: ${{NAME}}")
    return url


def _pattern(pattern: str, needs_group: bool = False) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"it is no regular expression: {error}") from error
    if needs_group and groups != 1:
        raise ValueError("it needs exactly one (group)")
    return pattern


Pattern = Annotated[str, AfterValidator(_pattern)]
OneGroup = Annotated[str, AfterValidator(lambda pattern: _pattern(pattern, needs_group=True))]
Location = Annotated[str, AfterValidator(_no_password)]
Seconds = Annotated[float, Field(gt=0)]


class SetupCall(ToolCall):
    """A call that indexes or warms a server, and whose response may hold a value for later calls."""

    keep: dict[str, OneGroup] = {}
    """For each name, a regular expression whose group is its value. Later calls use it as `{name}`."""


class Recipe(Settings):
    """Commands that leave a server in the folder `{build}`, where they run."""

    commands: Commands = []
    """Run in order."""
    program: Command
    """What `{program}` stands for afterwards."""
    timeout_s: Seconds = 1800
    """For each command."""


class Install(Recipe):
    """How a published `{version}` is installed."""

    version: str | None = None
    """The version for an arm that names none."""
    package: str | None = None
    """In place of `version`: `npm:name`, `pypi:name` or `GIT_URL#REF`, whose newest version is looked up."""
    versions: Command | None = None
    """Prints the published versions, for `bisect`."""
    locks: dict[str, Strings] = {}
    """By version, its dependencies' exact versions: a list, or a file beside the preset with one on each
    line. The word `{lock}` in a command stands for them, and for nothing in a version that has no lock."""

    def for_version(self, version: str) -> Recipe:
        lock = self.locks.get(version, [])
        commands = [
            [part for word in words for part in (lock if word == "{lock}" else [word])]
            for words in self.commands
        ]
        return Recipe(commands=commands, program=self.program, timeout_s=self.timeout_s)


class Index(Settings):
    """How a tree is indexed. With no commands and no calls, the server needs no index."""

    commands: Commands = []
    """Run in the tree, and timed."""
    calls: list[SetupCall] = []
    """Tool calls that index, for a server with no command for it; timed."""
    prepare: Commands = []
    """Run first, and not timed."""
    stats: Command | ToolCall | None = None
    """Adds to the index's report, which is the last command's or call's output."""
    nodes: OneGroup | None = None
    """A regular expression whose group is the node count in that report."""
    edges: OneGroup | None = None
    """Likewise for the edge count."""
    failed: Pattern | None = None
    """A regular expression that the report matches when indexing failed without saying so."""
    parse_errors: OneGroup | None = None
    """A regular expression whose group is each file that the report says could not be parsed."""
    writes_tree: bool = True
    """Whether the server writes inside the tree. If not, arms share one copy of it."""
    files: Strings = []
    """The index's files and folders inside the tree, which agents may not open."""
    timeout_s: Seconds = 1800
    """For each command or call."""


class Serve(Settings):
    """How the server is reached: a command that speaks MCP on standard input and output, or a URL."""

    command: Command = ["{program}"]
    """Run in `cwd`."""
    cwd: str = "{tree}"
    """Where the server starts."""
    url: Location | None = None
    """A streamable HTTP endpoint, in place of a command."""
    headers: dict[str, str] = {}
    """Sent with each request to `url`."""
    warm: list[SetupCall] = []
    """Calls made after connecting and before the clock starts."""
    reuse_connection: bool = False
    """No call changes a later answer, so replayed questions may share one server process."""
    reuse_env: dict[str, str] = {}
    """Variables that make the query tool forget earlier calls, so that questions from history may share
    one server process. Only that process gets them."""
    hidden_tools: Strings = []
    """Tools that agents are not offered, such as those that change the index."""
    stop: Commands = []
    """Run after each trial, for a server that leaves a daemon."""
    start_timeout_s: Seconds = 60
    """How long connecting may take."""
    call_timeout_s: Seconds = 120
    """How long one call may take."""


class Diagnostic(Settings):
    """A build's own account of how it shared a response's budget among files."""

    env: dict[str, str]
    """Variables that make the server append it, as JSON lines, to `{file}`."""


class Hints(Settings):
    """What an agent that has only this server's tools is told about them."""

    strategy: str = ""
    """How to cover many questions in few calls."""
    retry: str = ""
    """What to do differently after weak answers."""


class Preset(Settings):
    """One MCP server."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$")]
    """Agents see its tools as `mcp__<name>__<tool>`. By default the file's name."""
    extend: str | None = None
    """Another preset's name or file. This one's keys replace that one's, table by table."""
    description: str = ""
    """One line for `doctor`."""
    tested: Strings = []
    """The server's versions that this preset is known to work with. Any other gets a warning."""
    program: Command | None = None
    """A command that the user has, for an arm that names no version or checkout."""
    env: dict[str, str] = {}
    """Variables for every command of this server."""
    install: Install | None = None
    """For an arm with a `version`."""
    build: Recipe | None = None
    """For an arm with a `checkout`, which is copied to `{build}`."""
    index: Index = Index()
    """How a tree is indexed."""
    serve: Serve = Serve()
    """How the server is started and reached."""
    query: ToolCall | None = None
    """The call that replay makes for a `{query}`."""
    lookups: list[ToolCall] = []
    """Further calls that the gate makes of both builds, about a `{symbol}`, `{qualified_symbol}`, `{path}`
    or `{line}`. They must change nothing. Other safe tools are called as their schemas suggest."""
    choose_query: bool = False
    """Have benchlib choose or complete `query` from the server's tools, and try one question first."""
    envelope: Reader = Reader()
    """How source is recognised in responses."""
    probe: Probes = {}
    """How each kind of mined question is asked. A kind that is absent is not offered."""
    unlisted_probe: Probes = {}
    """The same, through tools that answer but that agents are not offered. See an arm's `unlisted_tools`."""
    diagnostic: Diagnostic | None = None
    """The allocation diagnostic, if builds have one."""
    hints: Hints = Hints()
    """Advice for the language benchmark's prompts."""

    @property
    def kept_names(self) -> list[str]:
        return [name for call in (*self.index.calls, *self.serve.warm) for name in call.keep]
