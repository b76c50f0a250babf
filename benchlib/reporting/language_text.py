"""The sentences and cells that the language benchmark's pages share."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from benchlib.analysis.languages import TIERS, LanguageTables, mcp_arms
from benchlib.reporting import numbers
from benchlib.reporting.labels import LABELS, label
from benchlib.reporting.languages_pages import version
from benchlib.reporting.tables import table
from benchlib.reporting.text import Rich, Tone, badge, bullets, callout, join, link, note, plain, say, stack
from benchlib.study.runners import RUNNERS

Row = dict[str, Any]

NOT_GRADED = "not graded"
SIDES = {"mcp": "MCP", "exp": "Explorer"}
HEADERS = LABELS | {
    "language": "Language",
    "languages": "Languages",
    "group": "Group",
    "repository": "Repo",
    "files": "Files",
    "loc": "LOC",
    "language_files": "Own Files",
    "language_loc": "Own LOC",
    "index_ms": "Index (ms)",
    "nodes": "Nodes",
    "edges": "Edges",
    "tier": "Tier",
    "kind": "Task Type",
    "questions": "Questions",
    "asked": "Asked",
    "reduction": "Reduction",
    "avg_mcp": "Avg MCP",
    "avg_exp": "Avg Exp",
    "avg_reduction": "Avg Token Reduction",
    **{
        f"{side}_{column}": f"{name} {title}"
        for side, name in (("mcp", "MCP"), ("exp", "Exp"))
        for column, title in (
            ("score", "Score"),
            ("tokens", "Tokens"),
            ("calls", "Calls"),
            ("cost_usd", "Cost"),
        )
    },
    **{name: name.title() for name in ("status", "counted", "reason", "retries", "confidence", "answers")},
    **{name: name.title() for name in ("grader", "other", "same", "kappa")},
}
_TONES: dict[str, Tone] = {"P": "good", "/": "unsure", "F": "bad"}
# What a ratio is called when the MCP arm needs less, and when it needs more.
_RATIO_WORDS = {"_s": ("faster", "slower"), "_usd": ("cheaper", "dearer"), "": ("reduction", "increase")}


def score(value: float | None, suffix: str = "") -> str:
    return NOT_GRADED if value is None else numbers.fixed(value) + suffix


def mark(letter: str) -> Rich:
    """P, / or F, in its colour. Anything else, such as the mean of repeats that disagree, has none."""
    return Rich(plain(letter).markdown, badge(letter, _TONES.get(letter, "plain")).html)


def tier(language: Row) -> str:
    return language["tier"] or ("not tiered" if language["left_out"] else NOT_GRADED)


def tier_range(name: str) -> str:
    lowest = TIERS[name][1]
    above = min((other for _, other in TIERS.values() if other > lowest), default=None)
    if above is None:
        return f"≥ {lowest:.2f}"
    return f"{lowest:.2f}–{above - 0.01:.2f}" if lowest else f"< {above:.2f}"


def linked(languages: pl.DataFrame, *columns: str) -> list[Row]:
    """The rows, or these columns of them, with each language's name as a link to its page."""
    rows = [row | {"language": link(row["language"], f"{row['target']}.md")} for row in languages.to_dicts()]
    return [{column: row[column] for column in columns or row} for row in rows]


def graded(frame: pl.DataFrame, *columns: str) -> list[Row]:
    """Like `linked`, with the reason in place of each missing score or tier."""
    rows = linked(frame) if "language" in frame.columns else frame.to_dicts()
    for row in rows:
        for side in SIDES:
            if f"avg_{side}" in row:
                row[f"avg_{side}"] = score(row[f"avg_{side}"])
            elif row[f"{side}_tokens"] is not None or row[f"{side}_score"] is not None:
                first = row[f"{side}_first_score"] if row[f"{side}_retried"] else None
                suffix = "" if first is None else f" (first attempt {first:.2f})"
                row[f"{side}_score"] = score(row[f"{side}_score"], suffix)
        if "tier" in row:
            row["tier"] = tier(row)
    return [{column: row[column] for column in columns or row} for row in rows]


def opponent(tables: LanguageTables) -> str:
    """What the Explorer is in this run, to follow the words "The Explorer is"."""
    if tables.explorer is None:
        return "not part of this run"
    arm = tables.study.arms[tables.explorer]
    tools = ", ".join(tool for tool in arm.tools or () if tool != "Agent") or "no built-in tools"
    if arm.subagent and arm.runner in ("headless", "interactive"):
        return f"Claude Code's {arm.subagent} subagent, with {tools}; its figures include the main thread's"
    agent = RUNNERS[arm.runner].agent
    return f"{agent}, with {tools}" + (f" and the server of arm {tables.explorer}" if arm.has_server else "")


def headline(tables: LanguageTables) -> Rich:
    """The summary's title, its answer, and what was compared with what."""
    preset = tables.run.manifest.presets.get(tables.mcp or "")
    repositories = {tables.study.targets[target].source for target in tables.languages["target"]}
    title = say(
        "# {server} Benchmark — {version}\n\n{date:%Y-%m-%d} | {languages} | {repositories}",
        server=preset.name if preset else tables.study.name,
        version=version(tables.run, tables.mcp),
        date=tables.run.manifest.created_at,
        languages=numbers.plural(tables.languages.height, "language"),
        repositories=numbers.plural(len(repositories), "repository", "repositories"),
    )
    if tables.results.trials.is_empty():
        indexed = tables.languages.filter(pl.col("files").is_not_null(), pl.col("error").is_null()).height
        answer = say("Indexed: {n} of {all}. No agent has run.", n=indexed, all=tables.languages.height)
        return stack(title, callout(answer))
    return stack(title, callout(_conclusion(tables), _evidence(tables)), _set_up(tables))


def comparison(tables: LanguageTables, metric: str, targets: list[str]) -> dict[str, str | None]:
    """The cells `Ratio` and `95% interval`. A score's is a difference."""
    found = tables.changes(metric, targets)
    if found is None:
        return {"Ratio": None, "95% interval": None}
    change, low, high = found["change"], found["low"], found["high"]
    if found["scale"] == "difference":
        if metric == "score" and low is not None:
            low, high = max(low, -1), min(high, 1)
        shown = [numbers.signed(value, numbers.format_of(metric)) for value in (change, low, high)]
    else:
        fewer, more = next(words for ending, words in _RATIO_WORDS.items() if metric.endswith(ending))
        word = fewer if change <= 1 else more
        if change <= 1:
            change, low, high = (1 / value if value else None for value in (change, high, low))
        shown = [f"{numbers.ratio(change)} {word}", numbers.ratio(low), numbers.ratio(high)]
    if found["low"] is None:
        return {"Ratio": shown[0], "95% interval": "too few runs"}
    undecided = ", undecided" if found["finding"] == "undecided" else ""
    return {"Ratio": shown[0], "95% interval": f"{shown[1]} to {shown[2]}{undecided}"}


def tokens_used(ratio: float | None) -> str:
    """`ratio` is the MCP arm's tokens over the Explorer's."""
    if not ratio:
        return "an unknown number of tokens"
    if round(ratio, 2) == 1:
        return "as many tokens as the Explorer"
    amount = f"{numbers.ratio(1 / ratio)} fewer" if ratio < 1 else f"{numbers.ratio(ratio)} more"
    return f"{amount} tokens than the Explorer"


def facts(language: Row) -> Rich:
    shown = {name: numbers.number(language[name]) for name in ("loc", "files", "nodes", "edges")}
    indexed = "failed" if language["error"] else f"{shown['nodes']} nodes, {shown['edges']} edges"
    time = numbers.MISSING if language["index_ms"] is None else f"{language['index_ms']:,.0f} ms"
    retried = [name for side, name in SIDES.items() if language[f"{side}_retried"]]
    return say(
        "Repository: {language[repository]} | Group: {language[group]}  \n"
        "LOC: {shown[loc]} | Files: {shown[files]} | Indexed: {indexed} | Index time: {time}  \n"
        "Own LOC: {language[language_loc]:,} | Own Files: {language[language_files]:,}  \n"
        "Retried: {retried}",
        language=language,
        shown=shown,
        indexed=indexed,
        time=time,
        retried=f"yes ({' and '.join(retried)})" if retried else "no",
    )


def remarks(language: Row) -> list[str]:
    """What a reader must know before trusting this language's figures."""
    found = [f"Left out of the averages and tiers: {language['left_out']}."] if language["left_out"] else []
    for side, name in SIDES.items():
        if language[f"{side}_systemic_gap"]:
            found.append(f"Systemic gap: the {name} arm's answers were still weak after its retry.")
        elif language[f"{side}_retried"]:
            found.append(f"The {name} arm was retried after weak answers.")
        if language[f"{side}_retry_lost"]:
            found.append(f"A retry of the {name} arm gave no result, so the weak first attempt stands alone.")
    return found


def flags(language: Row) -> Rich | None:
    found = remarks(language)
    return callout(say("{text}", text=join(found, " ")), tone="unsure") if found else None


def other_figures(language: Row, added: Sequence[str] = ()) -> Rich:
    """The rest of one language's figures, for each arm."""
    figures = ["cost_usd", "calls", "window_tokens", "window_s", "window_calls", "confidence_score"]
    was_retried = any(language[f"{side}_retried"] for side in SIDES)
    if was_retried:
        figures += ["first_confidence_score", "first_score"]
    rows = [
        {"Figure": label(column)}
        | {name: numbers.format_of(column)(language[f"{side}_{column}"]) for side, name in SIDES.items()}
        for column in [*figures, *added]
        if any(language[f"{side}_{column}"] is not None for side in SIDES)
    ]
    both = note("A retry supplies the score. Tokens, time, calls and cost are both attempts'.")
    return stack(table(rows), both if was_retried else None)


def _conclusion(tables: LanguageTables) -> Rich:
    compared = tables.languages.filter(pl.col("left_out").is_null())
    if compared.is_empty():
        return say("**Every language was left out, for the reasons below, so nothing is compared.**")
    scored = compared.drop_nulls(["mcp_score", "exp_score"])
    quality = "Its answers are not graded."
    if found := tables.changes("score", scored["target"].to_list()):
        quality = {
            "better": "Its answers were better.",
            "worse": "Its answers were worse.",
            "same": "Its answers were as good.",
        }.get(found["finding"], "These runs cannot tell whose answers are better.")
    tokens = tables.changes("tokens", compared["target"].to_list())
    used = tokens_used(tokens["change"] if tokens and tokens["scale"] == "ratio" else None)
    doubt = ", though that could be chance" if tokens and tokens["finding"] == "undecided" else ""
    return say(
        "**The agent with the server used {used}{doubt}. {quality}**", used=used, doubt=doubt, quality=quality
    )


def _evidence(tables: LanguageTables) -> Rich | None:
    compared = tables.languages.filter(pl.col("left_out").is_null())
    if compared.is_empty():
        return None
    parts = []
    for metric in ("tokens", "cost_usd", "duration_s", *tables.added):
        name = label(metric)
        cells = comparison(tables, metric, compared["target"].to_list())
        parts.append(
            f"{name}: {cells['Ratio']} ({_doubt(cells)})." if cells["Ratio"] else f"{name}: not measured."
        )
    scored = compared.drop_nulls(["mcp_score", "exp_score"])
    quality = "Quality: not graded."
    if scored.height:
        ours, theirs = scored.select(pl.mean("mcp_score", "exp_score")).row(0)
        among = numbers.plural(scored.height, "graded language")
        cells = comparison(tables, "score", scored["target"].to_list())
        gap = f" (difference {cells['Ratio']}, {_doubt(cells)})" if cells["Ratio"] else ""
        quality = f"Quality: {ours:.2f} to the Explorer's {theirs:.2f}, over {among}{gap}."
        if tables.grades.filter("final", grader="source").height:
            quality += " Grades by the source check say only whether citations are true."
    scope = say(
        "{arm}Compared in {n} of {all}.",
        arm=f"This is the arm {tables.mcp}. " if len(mcp_arms(tables.study)) > 1 else "",
        n=compared.height,
        all=numbers.plural(tables.languages.height, "language"),
    )
    return stack(scope, bullets([quality, *parts]))


def _doubt(cells: dict[str, str | None]) -> str:
    interval = cells["95% interval"]
    return "too few runs for an interval" if interval == "too few runs" else f"95% interval {interval}"


def _set_up(tables: LanguageTables) -> Rich:
    sentences = []
    for name, arm_name in (("The MCP agent", tables.mcp), ("The Explorer", tables.explorer)):
        if arm_name is None:
            continue
        arm = tables.study.arms[arm_name]
        models = tables.results.trials.filter(arm=arm_name)["model"].drop_nulls().unique().sort()
        tools = f"has the server's tools and {', '.join(arm.tools or ()) or 'no others'}"
        calls = f" and {arm.max_server_calls} server calls" if arm.has_server and arm.max_server_calls else ""
        role = f"is {opponent(tables)}" if arm_name == tables.explorer else tools
        sentences.append(f"{name} ({', '.join(models) or arm.model}; {arm.max_turns} turns{calls}) {role}.")
    return note("{text} Runner: `{runner}`.", text=join(sentences, " "), runner=tables.study.runner)
