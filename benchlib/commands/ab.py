"""Comparing a server with none, or two builds of it, with no study file."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from benchlib.commands import options
from benchlib.system.errors import BenchlibError

if TYPE_CHECKING:
    from benchlib.running.plan import Plan

DEFAULT_COUNT, DEFAULT_CHANGES = 200, 30
NO_SERVER = "none"
_VERSION = r"v?\d+(\.\d+)*([-+.a-z][\w.+!-]*)?"


def ab_command(
    repo: Annotated[str, Argument(help="The source to ask about: a folder, a git URL, npm:... or pypi:...")],
    server: Annotated[str, Option(metavar="S", help=f"The new build. {options.SERVER_HELP}")],
    question: Annotated[
        list[str] | None,
        Argument(
            metavar="[QUESTION | REPO...]",
            help="A question, or more git repositories. With no question, history supplies the questions.",
        ),
    ] = None,
    checkout: Annotated[
        Path | None, Option(metavar="DIR", help="Build the new one from this working tree, as it is.")
    ] = None,
    base: Annotated[
        str | None,
        Option(
            metavar="REF",
            help="none, for the agent alone; a ref of the checkout; a published version; or another server.",
        ),
    ] = None,
    answer: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Files that hold the answer, or lines (a.js:5-9); may be repeated."),
    ] = None,
    count: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help=f"Tasks from each history [default: {DEFAULT_COUNT}; with --test, {DEFAULT_CHANGES}].",
        ),
    ] = None,
    out: options.Out = None,
    runner: options.Runner = None,
    model: options.Model = None,
    repeats: options.Repeats = None,
    max_cost: options.MaxCost = None,
    dry_run: options.DryRun = False,
    gate: options.Gate = False,
    accept: options.Accept = None,
    query: options.Query = None,
    index: options.Index = None,
    index_call: options.IndexCall = None,
    build: Annotated[
        list[str] | None, Option(metavar="COMMAND", help="A command that builds --checkout; may be repeated.")
    ] = None,
    name_server: Annotated[
        bool | None, Option(help="Tell the agent to use the server. By default only to compare its builds.")
    ] = None,
    workers: options.Workers = None,
    seed: Annotated[int, Option(metavar="N", help="Another seed draws other questions from history.")] = 0,
    subfolder: options.Subfolder = None,
    exclude: options.Exclude = None,
    questions: Annotated[
        Path | None,
        Option(metavar="FILE", help="A TOML file of more [[questions]], or tasks with SWE-bench's columns."),
    ] = None,
    test: Annotated[
        str | None,
        Option(
            metavar="COMMAND",
            help='Ask for code changes, judged by this: "pytest {tests} --junitxml {junit}".',
        ),
    ] = None,
    setup: Annotated[
        list[str] | None, Option(metavar="COMMAND", help="Installs what --test needs, once; may be repeated.")
    ] = None,
    sandbox: Annotated[
        str | None, Option(metavar="COMMAND", help="For --test, a wrapper in place of the system's sandbox.")
    ] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Ask the baseline everything again, so that the times compare.")
    ] = False,
    lost: Annotated[
        Path | None,
        Option(
            metavar="RUN", help="Ask only what RUN lost to the baseline or BM25: a look, with no verdict."
        ),
    ] = None,
) -> None:
    """Compare an agent with and without a server (--base none), or two builds of a server.

    Headless Claude Code plays --base none, and builds are replayed, unless --runner says otherwise.
    """
    from benchlib.commands.consent import run_plan
    from benchlib.commands.server_options import add_options
    from benchlib.commands.support.looking import only_lost
    from benchlib.running.plan import make_plan
    from benchlib.study.bars import answer_bars, history_bars, quality_bars
    from benchlib.study.swe_bench import is_task_file

    repositories, text = _repositories_and_question([repo], question or [], has_answer=bool(answer))
    if text is None and answer:
        raise BenchlibError("--answer needs a question; questions from history bring their own answers")
    if text is not None and (count or exclude):
        flag = "--count" if count else "--exclude"
        raise BenchlibError(
            f'{flag} is for questions from history, and "{text[:60]}" was taken as a question'
        )
    if questions and repositories[1:]:
        raise BenchlibError("--questions is about one repository; for several, write a study")
    has_tasks = is_task_file(str(questions))
    if text is not None and (test or has_tasks):
        raise BenchlibError(
            f'these tasks come with their own words, and "{text[:60]}" was taken as a question'
        )
    if (setup or sandbox) and not test:
        raise BenchlibError(
            f"--{'setup' if setup else 'sandbox'} needs --test, the command that judges a change"
        )
    if build and not checkout:
        raise BenchlibError("--build needs --checkout, the folder to build")

    arms = _arms(server, checkout, base)
    add_options({name: arm for name, arm in arms.items() if arm}, query, index, index_call)
    for arm in arms.values():
        arm |= {"build": build} if build and "checkout" in arm else {}
    runner = runner or (None if arms["baseline"] and not test else "headless")
    with_agents = (runner or "replay").strip().lower() != "replay"
    are_builds = arms["baseline"].get("server") == arms["new"]["server"]
    study: dict[str, Any] = {"arms": arms, "seed": seed}
    if with_agents:
        study["name_server"] = are_builds if name_server is None else name_server
    else:
        study |= {"keep_baseline": not fresh, "beside_bm25": text is None}
    if lost and (gate or with_agents):
        raise BenchlibError("--lost is a look by replay and gives no verdict, so it takes no --gate or agent")
    asked: dict[str, Any]
    mining: dict[str, Any]
    if text is None:
        mining = {"count": count or DEFAULT_COUNT, "selection": "wide" if with_agents else "varied"}
        asked = {"questions": "history", "mining": mining | {"exclude": exclude or []}}
        # A pull request may leave the build as it was.
        study |= {"same_build": bool(arms["baseline"]), "bars": history_bars(with_agents), "repeats": 1}
    else:
        asked = {"questions": [{"id": "question", "text": text, "answer": answer or []}]}
        study["bars"] = answer_bars(answer or [], with_agents)
    if with_agents and (text is None or not arms["baseline"]):
        study["until_decided"] = repeats != "auto"
    if with_agents and not arms["baseline"]:
        # Bars on what a server sends mean nothing against no server, and the first screen needs none.
        is_scored = text is None or answer
        study["bars"] = (
            quality_bars("score" if text else "f1") if is_scored and (gate or repeats == "auto") else []
        )
    if test is not None:
        mining = {"count": count or DEFAULT_CHANGES, "exclude": exclude or []}
        asked = {"questions": "changes", "mining": mining, "test": test, "setup": setup or []}
        asked |= {"sandbox": sandbox} if sandbox else {}
        study["bars"] = quality_bars("resolved") if study["bars"] else []
    if has_tasks:
        asked |= {"questions": str(questions), "mining": {"count": count} if count else {}}
        questions = None
    folder = {"subfolder": subfolder} if subfolder else {}
    trees = {name: {"source": source, **folder} for name, source in _named(repositories).items()}
    first = next(iter(trees))
    # A user's questions are about today's code, and not about the older tree that history is asked about.
    own = {f"{first}-own": trees[first] | {"questions": str(questions)}} if questions else {}
    study |= {"name": f"ab-{first}", "targets": own | {name: tree | asked for name, tree in trees.items()}}
    study |= {"accept": accept} if accept else {}
    plan = make_plan(
        only_lost(study, lost) if lost else study,
        runner=runner,
        model=model,
        repeats=repeats,
        workers=workers,
    )
    if dry_run:
        _check_base_exists(plan)
    run_plan(plan, out, max_cost=max_cost, dry_run=dry_run, gate=gate)


def _check_base_exists(plan: "Plan") -> None:
    """A real run finds this out as it sets up."""
    from benchlib.commands.support.bisecting import published_versions
    from benchlib.servers.builds import identify
    from benchlib.trees.git import resolve

    arm, preset = plan.study.arms["baseline"], plan.manifest.presets.get("baseline")
    # Only releases are listed, and a version that the preset was tested with needs no look-up.
    is_release = re.fullmatch(r"[\d.]+", arm.version or "")
    if arm.checkout:
        resolve(arm.checkout, arm.ref)
    elif preset and not arm.version:
        identify("baseline", arm, preset)
    elif is_release and preset and preset.install and preset.install.versions:
        is_known = arm.version in preset.tested or arm.version in published_versions(preset)
        if not is_known:
            raise BenchlibError(f"--base: {preset.name} has no published version {arm.version}")


def _repositories_and_question(
    first: list[str], rest: list[str], has_answer: bool
) -> tuple[list[str], str | None]:
    from benchlib.trees.git import is_bare

    def is_repository(word: str) -> bool:
        # Only what no one would ask: `src` can be a query, though it is a folder too.
        if re.fullmatch(r"((https?|ssh|git|file)://|npm:|pypi:|[\w.-]+@[\w.-]+:)\S+", word):
            return True
        # A question can be too long for a path, or begin with a ~ that is nobody's home.
        with suppress(OSError, RuntimeError):
            folder = Path(word).expanduser()
            return bool(word) and ((folder / ".git").exists() or is_bare(folder))
        return False

    questions = rest if has_answer and len(rest) == 1 else [word for word in rest if not is_repository(word)]
    if len(questions) > 1:
        raise BenchlibError(
            f'"{questions[0][:60]}" and "{questions[1][:60]}" are not git repositories, and ab takes '
            "only one question; put the whole question in quotes"
        )
    return [*first, *(word for word in rest if word not in questions)], next(iter(questions), None)


def _named(repositories: list[str]) -> dict[str, str]:
    from benchlib.study.sources import anchored, parse_source

    named: dict[str, str] = {}
    for source in dict.fromkeys(anchored(repository, Path.cwd()) for repository in repositories):
        name = parse_source(source).name
        named[f"{name}-{len(named) + 1}" if name.lower() in map(str.lower, named) else name] = source
    return named


def _arms(server: str, checkout: Path | None, base: str | None) -> dict[str, dict[str, Any]]:
    from benchlib.study.loading import server_origin
    from benchlib.system.files import user_path

    given = server_origin(server)
    unversioned = {key: value for key, value in given.items() if key != "version"}
    new = {**unversioned, "checkout": str(user_path(checkout).resolve())} if checkout else given
    if base and base.strip().lower() == NO_SERVER:
        return {"baseline": {}, "new": new}
    if checkout and "version" in given:
        if base:
            raise BenchlibError("--server names a version, and --base names another old build; keep one")
        return {"baseline": dict(given), "new": new}
    if base is None:
        raise BenchlibError(
            "say what to compare with: --base none for the agent without the server, "
            "or a ref of --checkout, a published version or another server"
        )
    if re.fullmatch(f"{re.escape(server)}@{_VERSION}", base):
        return {"baseline": server_origin(base), "new": new}
    if checkout:
        return {"baseline": {**new, "ref": base}, "new": new}
    if re.fullmatch(_VERSION, base):
        return {"baseline": {**unversioned, "version": base}, "new": new}
    try:
        old = server_origin(base)
    except BenchlibError as error:
        raise BenchlibError(f"--base: {error}; for a branch or commit, add --checkout DIR") from None
    return {"baseline": old, "new": new}
