"""How a run was made: its builds, trees and agents, and the command that repeats it."""

import shlex
from collections.abc import Collection
from pathlib import Path

import polars as pl

from benchlib.frames.numbers import plural
from benchlib.frames.results import Results
from benchlib.pages.privacy import is_local, unquotable
from benchlib.pages.tables import table
from benchlib.pages.text import (
    Rich,
    bullets,
    code,
    code_block,
    details,
    join,
    note,
    phrase,
    say,
    stack,
    two_lines,
)
from benchlib.study.records import BuildRecord, IndexRecord, TreeRecord
from benchlib.study.run_folder import Run
from benchlib.study.runner_table import RUNNERS

_QUESTIONS_SHOWN = 12
_INTERVALS = {
    "repeats": "The questions' changes are averaged, and the repeats give the variance of a t interval.",
    "paired tasks": "With one run of each question, t intervals are over the paired questions.",
    "paired repositories": "With one run of each question, t intervals are over the paired repositories.",
    "sampled questions": "The questions are a sample, and intervals are t intervals over them.",
}


def title(results: Results, public: bool = True) -> Rich:
    """The report's heading, and a line on what it covers. Unless `public`, it says where logs lie."""
    trials, study = results.trials, results.study
    facts = [plural(trials.height, "trial" if study or not results.files else "session")]
    nouns = {"arm": "arm", "target": "folder" if results.files else "target"}
    counts = {noun: trials[column].drop_nulls().n_unique() for column, noun in nouns.items()}
    facts += [plural(count, noun) for noun, count in counts.items() if count]
    if results.questions.height:
        facts.append(plural(results.questions.height, "question"))
    if results.run:
        runners = results.run.study.runners
        played_by = f"{', '.join(runners)} runner{'s' * (len(runners) > 1)}"
        facts.append("imported" if results.run.manifest.imported else played_by)
        facts += ["A/A: the arms are the same"] if _is_a_a(results.run) else []
    if days := sorted({f"{day:%Y-%m-%d}" for day in trials["started_at"].drop_nulls().dt.date().unique()}):
        facts.append(days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}")
    name = study.name if study else "Sessions" if results.files else results.path.stem
    if results.files and not study and not public:
        name += f" in {Path(*results.path.parts[-2:])}"
        facts.append(str(results.path))
    return stack(
        say("# {name}", name=name),
        note("{facts}", facts=join(facts, " · ")),
        say("{description}", description=study.description) if study and study.description else None,
    )


def questions(results: Results, target: str, public: bool) -> Rich:
    """What was asked about a target, and where the answers lie."""
    run, is_hidden = results.run, target in unquotable(results, public)
    asked = run.questions(target) if run and not run.manifest.imported and target in run.study.targets else []
    lines = []
    held_back = set(results.held_back.filter(target=target)["task"])
    for question in (each for each in asked if each.id not in held_back):
        files = question.answer if len(question.answer) <= 6 else [*question.answer[:5], "..."]
        template = "**{id}** {text} Answer: {files}." if question.answer else "**{id}** {text}"
        lines.append(
            phrase(
                template,
                id=question.id,
                text="" if is_hidden else question.text,
                files=join(map(code, files)),
            )
        )
    rest = lines[_QUESTIONS_SHOWN:]
    return stack(
        bullets(lines[:_QUESTIONS_SHOWN]), details(plural(len(rest), "more question"), bullets(rest))
    )


def build_version(run: Run, build: BuildRecord) -> str | None:
    """Of a program or a URL, only what the server says of itself is known."""
    if build.version or build.origin not in ("command", "url"):
        return build.version
    indexes = filter(None, (run.find(IndexRecord, target, build.arm) for target in run.study.targets))
    return next((index.server_version for index in indexes if index.server_version), None)


def arms_table(results: Results) -> Rich:
    """Each arm's build and agent. Of imported trials only the model is known."""
    if results.run is None:
        return stack()
    run, rows, judged_by = results.run, [], results.study or results.run.study
    for name, arm in run.study.arms.items():
        row: dict[str, object] = {
            "Arm": two_lines(
                name, "the baseline" if name.lower() == judged_by.baseline_of(name).lower() else None
            )
        }
        trials = results.trials.filter(pl.col("arm") == name)
        if not run.manifest.imported:
            build = run.find(BuildRecord, name)
            row["Server"] = _build(run, build) if build else "not built" if arm.has_server else "none"
            row["Build hash"] = code(build.hash[:12]) if build else None
            row["Set-up"] = preset.description if (preset := run.manifest.presets.get(name)) else None
        if trials["model"].count():
            effort = f"effort {arm.effort}" if arm.effort else None
            row["Model"] = two_lines(join(trials["model"].drop_nulls().unique().sort()), effort)
        if trials["client"].count():
            row["Client"] = join(trials["client"].drop_nulls().unique().sort())
        if not run.manifest.imported and run.study.uses_model:
            row["Own tools"] = join(arm.tools or ["none"])
            guidance = {
                "told to use the server": arm.has_server and arm.name_server,
                "own instructions": arm.instructions,
                "the tree's CLAUDE.md": arm.keep_claude_md,
                f"{arm.subagent} subagent": arm.subagent,
            }
            row["Guidance"] = join([words for words, given in guidance.items() if given] or ["none"])
        rows.append(row)
    return table(rows)


def targets_table(run: Run | None, public: bool, without: Collection[str] = ()) -> Rich:
    if run is None or run.manifest.imported:
        return stack()
    rows = []
    for name, target in run.study.targets.items():
        if name in without:
            continue
        tree = run.find(TreeRecord, name)
        pin = tree and (tree.commit or tree.digest)
        source = "a local folder" if public and is_local(target.source or "") else code(target.source)
        rows.append(
            {
                "Target": two_lines(name, "control" if target.control else None),
                "Source": two_lines(source, target.subfolder and code(f"{target.subfolder}/")),
                "Commit or digest": code(pin[:12]) if pin else "not fetched",
                "Files": tree.files if tree else None,
                "Questions": len(run.questions(name)),
            }
        )
    return table(rows, limit=100)


def method(results: Results, changes: pl.DataFrame) -> Rich:
    run, points = results.run, []
    if run is None or run.manifest.imported:
        points.append(
            "benchlib did not run these trials, so it enforced nothing about their order or isolation."
        )
    else:
        points += [RUNNERS[name].description for name in run.study.runners]
        rounds = plural(run.manifest.rounds, "round")
        points.append(
            f"{rounds}, with the arms in shuffled order (seed {run.study.seed}). "
            "Each arm had its own build, copy of the tree and index, and its server was warm "
            "before the clock started."
        )
        if run.study.repeats == "auto":
            points.append(
                "Rounds were added until the bars were decided; intervals are wider to allow for that."
            )
        if run.study.until_decided and run.study.uses_model:
            points.append(
                "The arms played each task back to back, until the result was decided or the budget or the "
                "tasks ran out. Intervals are wider to allow for those looks, and for asking three questions."
            )
        if run.study.writes:
            points.append(
                "A patch resolves its task if the task's own tests pass in a clean copy, in time. "
                "They are the real change's tests, which fail without it."
            )
        if _is_a_a(run):
            points.append("The arms have the same build and settings, so every change is the set-up's noise.")
    if results.sections.height:
        points.append(
            "Source characters count the source sections of the server's responses. "
            "A share is the part of them that lies in the answer, generated or cited files."
        )
    if results.trials["tokens"].count():
        points.append("Tokens and cost are the whole trial's, with subagents and cache reads.")
    if results.trials["output_is_lower_bound"].any():
        points.append("Some logs have only placeholder output counts, so their tokens and cost are too low.")
    overall = changes.filter(pl.col("target").is_null(), pl.col("low").is_not_null())
    points += [sentence for name, sentence in _INTERVALS.items() if name in overall["method"]]
    if changes["p"].count():
        points.append(
            "Times, tokens, costs and sizes are compared as ratios, on logs; the rest as differences. "
            "A finding is corrected for the number of arms, or of arms and targets (Holm), "
            "but not for the number of metrics."
        )
    return bullets(points)


def reproduce(run: Run | None, public: bool) -> Rich:
    if run is None or not run.manifest.command:
        return stack()
    words = shlex.split(run.manifest.command)
    if public:
        words = [
            Path(word).name if word.startswith(("/", "~", ".")) and word != "." else word for word in words
        ]
    made = note(
        "Run by benchlib {version}. The run's folder keeps the study as `study.toml`.",
        version=run.manifest.benchlib,
    )
    return stack(code_block(shlex.join(words), "sh"), made)


def _is_a_a(run: Run) -> bool:
    """`same_build` only allows it: a gate for pull requests sets it, and mostly compares two builds."""
    if not run.study.same_build or run.manifest.imported or len(run.study.arms) < 2:
        return False
    arms = [
        (
            build.identity if (build := run.find(BuildRecord, name)) else arm.has_server and name,
            arm.model_dump(exclude={"version", "checkout", "ref", "command"}),
        )
        for name, arm in run.study.arms.items()
    ]
    return all(arm == arms[0] for arm in arms)


def _build(run: Run, build: BuildRecord) -> Rich:
    ref = run.study.arms[build.arm].ref
    origin = {"version": "published", "ref": ref, "url": "remote"}.get(build.origin, build.origin)
    name = join(filter(None, (build.server, build_version(run, build))), " ")
    if build.commit:
        return two_lines(name, phrase("{origin} at {commit}", origin=origin, commit=code(build.commit[:10])))
    return two_lines(name, origin)
