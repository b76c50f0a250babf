import re
from pathlib import Path

import polars as pl
import pytest

import benchlib
from benchlib.commands.probe import probe_command
from benchlib.pages.export import write_reports
from benchlib.study.probe_rules import NOT_OFFERED
from tests.support import toy_server
from tests.support.history import shop_history
from tests.support.links import linked_pages
from tests.support.shop import FILES, TOY_PROBES
from tests.support.studies import benchlib_command, write_files

pytestmark = pytest.mark.slow


def test_a_repository_and_a_server_give_the_report(tmp_path):
    program = f'program = ["{{python}}", "{toy_server.__file__}"]\nenv = {{ TOY_MAX_FILES = "1" }}\n'
    write_files(tmp_path, {"toy.toml": program + toy_server.PRESET + TOY_PROBES})
    write_files(tmp_path / "repo", FILES)
    done = benchlib_command("probe", "repo", "--server", "toy.toml", "--out", "run", cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    trials = benchlib.load(tmp_path / "run").trials
    assert set(trials.filter(arm="grep-and-read")["recall"]) == {1}
    report = Path(done.stdout.rpartition("Report: ")[2].strip()).with_suffix(".md").read_text()
    # The toy offers no imports, so the terminal leaves them out for both arms, as the report does.
    precision = re.search(r"\| grep-and-read \|(?:[^|]+\|){3} (\S+) \|", report)[1]
    assert re.search(rf"grep-and-read .* 100% +{precision} ", done.stdout)
    assert "measures retrieval, not an agent's results" in report
    assert re.search(r"\| imports \| toy \|( — \|)+ not offered \|", report)
    assert "| python | callers | `call` | 1 | 3 |" in report
    sample, command = "return round_price(amount * 1.2)", "benchlib replay "
    assert sample in report and command in report

    public = write_reports(tmp_path / "run", public=True).with_suffix(".md").read_text()
    assert command in public and sample not in public and str(tmp_path) not in public


def test_a_repository_with_history_is_ranked_on_it_first(tmp_path):
    program = f'program = ["{{python}}", "{toy_server.__file__}"]\n'
    write_files(tmp_path, {"toy.toml": program + toy_server.PRESET + TOY_PROBES})
    shop_history(tmp_path / "repo")
    done = benchlib_command(
        "probe", "repo", "--server", "toy.toml", "--count", 4, "--structural", "--out", "run", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr

    recalls = benchlib.load(tmp_path / "run").trials.drop_nulls("recall")
    assert set(recalls.filter(target="repo-history")["arm"]) == {"toy", "bm25"}
    assert set(recalls.filter(target="repo")["arm"]) == {"toy", "grep-and-read"}
    assert re.search(r"repo-history +bm25 +4/4 +100% +100%", done.stdout) and "uncut recall" in done.stdout
    assert re.search(r"repo +grep-and-read +4/4 +100% +— ", done.stdout)
    assert "the lines that a commit changed, within 16,000 characters" in done.stdout
    assert re.search(r"\n  toy: recall .* against bm25 .*cannot decide.\n", done.stdout)
    report = (tmp_path / "run/reports/report.md").read_text()
    (standing,) = re.findall(r"(?m)^> - .*", report)
    assert re.match(r"> - \*\*toy\*\*: recall \d+% \(\d+% uncut\) in a median of .* against bm25", standing)
    assert "this sample cannot decide" in standing and "Named (4)" in report
    asked = benchlib.load(tmp_path / "run").trials.filter(pl.col("reason").ne_missing(NOT_OFFERED))
    assert f"{asked.height} trials" in report and asked.height == recalls.height
    assert f"[{asked.height}/{asked.height}] repo, round 1" in done.stderr
    assert "**toy** found" in (tmp_path / "run/reports/structure.md").read_text()
    assert linked_pages(tmp_path / "run/reports/report.html") == {"report", "structure", "servers/toy"}


@pytest.mark.parametrize(
    ("options", "listed", "trials"),
    [
        ({}, ["bm25", "codegraph", "repo-history"], 8),
        ({"server": ["codegraph", "ranked-grep"]}, ["bm25", "codegraph", "ranked-grep", "repo-history"], 12),
        ({"structural": True}, ["grep-and-read", "bm25", "codegraph", "repo-history", "repo"], 16),
        ({"gate": True}, ["grep-and-read", "bm25", "codegraph", "repo-history", "repo"], 16),
    ],
)
def test_the_preview_has_one_baseline_for_each_sort_and_counts_what_is_asked(
    tmp_path, capsys, options, listed, trials
):
    shop_history(tmp_path / "repo")
    probe_command(str(tmp_path / "repo"), **{"server": ["codegraph"], "count": 4, "dry_run": True} | options)
    preview = capsys.readouterr().out
    assert re.findall(r"(?m)^  (\S+)", preview) == listed
    assert f"Trials: {trials} at most" in preview
