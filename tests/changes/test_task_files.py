import json

import polars as pl
import pytest

from benchlib.study.loading import read_study
from benchlib.study.swe_bench import read_instances
from benchlib.system.errors import BenchlibError
from tests.support.calculator import BROKEN, MENDED, TEST_ADD, TEST_MEAN, WITH_JUNIT, calculator, diff
from tests.support.studies import prepared_run

ROW = {
    "instance_id": "shop__calc-1",
    "repo": "shop/calc",
    "base_commit": "a" * 40,
    "problem_statement": "The mean of 1 and 2 is 1,\u2028not 1.5",
    "patch": diff("calc.py", BROKEN, MENDED),
    "test_patch": diff("tests/test_calc.py", TEST_ADD, TEST_MEAN),
    "FAIL_TO_PASS": '["tests/test_calc.py::test_mean"]',
}
OTHER = ROW | {"instance_id": "shop__till-7", "repo": "shop/till"}


def lines(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def study_of(path, **target):
    return {"name": "file", "arms": {"alone": {}}, "targets": {"file": {"questions": str(path), **target}}}


def test_rows_read_alike_however_they_were_saved(tmp_path):
    (tmp_path / "plain.jsonl").write_text(lines(ROW, OTHER))
    (tmp_path / "windows.jsonl").write_text(f"\n{lines(ROW, OTHER)}\n", "utf-16", newline="\r\n")
    (tmp_path / "list.json").write_text(json.dumps([ROW, OTHER], indent=2))
    pl.DataFrame([ROW, OTHER]).with_columns(
        pl.col("FAIL_TO_PASS").str.json_decode(pl.List(pl.String))
    ).write_parquet(tmp_path / "table.parquet")
    first, *others = (read_instances(path) for path in tmp_path.iterdir())
    assert others == [first] * 3
    assert first[1].FAIL_TO_PASS == ["tests/test_calc.py::test_mean"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (lines(ROW) + "{oops\n", "tasks.jsonl:2: not valid JSON"),
        (lines(ROW, OTHER | {"base_commit": None}), "tasks.jsonl:2: base_commit: Field required"),
        (lines(ROW, OTHER | {"patch": "use /"}), "tasks.jsonl:2: patch: it should be the output of"),
        (lines(ROW, ROW), "tasks.jsonl:2: an earlier task is named"),
        ("", "tasks.jsonl has no tasks"),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, said):
    (tmp_path / "tasks.jsonl").write_text(text)
    with pytest.raises(BenchlibError, match=said):
        read_study(study_of(tmp_path / "tasks.jsonl"))


def test_with_no_test_the_patch_s_lines_are_the_answer(tmp_path):
    (tmp_path / "tasks.jsonl").write_text(lines(ROW, OTHER))
    target = read_study(study_of(tmp_path / "tasks.jsonl")).study.targets["shop__till-7"]
    assert (target.source, target.ref) == ("https://github.com/shop/till", "a" * 40)
    assert target.questions[0].answer == ["calc.py:6-6"]


@pytest.mark.slow
def test_with_a_test_a_repository_s_rows_are_proven_changes(tmp_path):
    first, _ = calculator(tmp_path / "calc")
    (tmp_path / "tasks.jsonl").write_text(lines(ROW | {"base_commit": first}, OTHER))
    study = study_of(tmp_path / "tasks.jsonl", source=str(tmp_path / "calc"), test=WITH_JUNIT)
    (task,) = prepared_run(study | {"runner": "api"}, tmp_path / "run").questions("file")
    assert (task.id, task.text, task.commit) == (ROW["instance_id"], ROW["problem_statement"], first)
    assert task.change.fail_to_pass == ["test_mean"]
