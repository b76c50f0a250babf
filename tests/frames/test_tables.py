import io
from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import benchlib
from benchlib import BenchlibError

CLEAN = """\
target,arm,repeat,tokens,duration_s,answer_share,peak_mb
café,old,1,12345,48.5,0.781,1200.25
café,new,1,900,1039,,80
"""
FORMS = {
    "german": "Target;Arm;Repeat;Tokens;Duration (s);Answer Share;Peak MB\n"
    "café;old;1;12.345;48,5;78,1 %;1.200,25\ncafé;new;1;900;1.039;n/a;80\n",
    "american": "target,arm,repeat,tokens,duration_s,answer share (%),peak_mb\n"
    'café,old,1,"12,345",48.5 s,78.1,"1,200.25"\nCafé,new,1.0,900,"1,039",#DIV/0!,80\n',
    "titled": f"sep=,\nResults, by arm and target\n\n{CLEAN},,,,\nTotal,,,13245\nMeasured on a laptop\n",
    "units": CLEAN.replace("mb\n", "mb\n,,-,-,s,-,\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "indexed": "".join(f"{n or ''},{line},\n" for n, line in enumerate(CLEAN.splitlines())),
    "joined": CLEAN.replace("\ncafé,new", f"\n{CLEAN.split()[0]}\ncafé,new"),
    "markdown": "".join(
        f"| {line.replace(',', ' | ')} |\n" for line in CLEAN.replace("mb", "mb\n---,:-:").split()
    ),
}


@pytest.fixture
def load(tmp_path):
    def load(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return benchlib.load(tmp_path / name)

    return load


def test_rows_become_trials_and_keep_their_own_columns(load):
    first, second = load(CLEAN).trials.to_dicts()
    assert (first["trial"], first["counted"], first["status"]) == ("café/old/1", True, "ok")
    assert (first["tokens"], first["answer_share"], first["peak_mb"]) == (12345, 0.781, 1200.25)
    assert second["answer_share"] is second["reads"] is None


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_read_like_the_clean_one(load, form):
    assert load(FORMS[form]).trials.equals(load(CLEAN).trials)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_files(load, encoding):
    assert load(CLEAN.replace("\n", "\r\n").encode(encoding), "TABLE.TXT").trials.equals(load(CLEAN).trials)


def test_parquet_and_exports_read_back(load, tmp_path):
    clean, parquet = load(CLEAN), io.BytesIO()
    pl.read_csv(CLEAN.encode()).write_parquet(parquet)
    assert load(parquet.getvalue(), "table.parquet").trials.equals(clean.trials)
    assert benchlib.load(clean.to_csv(tmp_path / "out") / "trials.csv").trials.equals(clean.trials)


def test_a_name_may_begin_with_a_tilde(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load(CLEAN, "~old table.csv").trials.equals(benchlib.load("~old table.csv").trials)


def test_the_last_good_attempt_counts(load):
    trials = load("arm,repeat,attempt,status\na,1,1,ok\na,1,2,Capped\na,1,3,error\na,2,1,error\n").trials
    assert trials["counted"].to_list() == [False, True, False, False]


def test_what_is_left_out_is_a_problem(load):
    results = load("arm,reads,notes\na,1,slow day\na,2,\nMean,1.5,\n")
    assert results.trials["repeat"].to_list() == [1, 2]
    assert results.problems["line"].to_list() == [4, None]


def test_percentages_in_a_tables_own_column_are_fractions_and_it_says_so(load):
    results = load("arm,CPU (%)\na,80\n")
    assert results.trials["cpu"].to_list() == [0.8]
    assert "5% is 0.05" in results.problems["message"].item()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("arm;duration_s\na;1.234\n", ":2: .*decimal mark or a thousands separator"),
        ('arm,duration_s\na,"1,234"\n', ":2: .*decimal mark or a thousands separator"),
        ("arm,duration_s\na,1,5\n", ":2: 3 cells under 2 headings"),
        ("arm,duration_s\n\na,1\na,about 3\n", ':4: duration_s "about 3" is not a number'),
        ("arm,duration_s,cost_usd\n,ms,$\na,3,1\n", ':2: duration_s "ms" is not a number'),
        ("arm,duration_s\na,3 ms\n", "is not a number"),
        ("arm,duration_s\na,1 2\n", "is not a number"),
        ("arm,duration_s\na,1.2.3\n", "is not a number"),
        ("arm,duration_s\na,-1\n", "below zero"),
        ("arm,own\na,1\na,2\na,x\n", ':4: own "x" is not a number'),
        ("arm,answer_share\na,78\n", "put % in the cell"),
        ("arm,answer share %\na,0.78\na,1\n", ":2: .*may be fractions"),
        ("arm,reads\na,1.5\n", "is not a count"),
        ("arm,reads,Reads\na,1,2\n", ":1: two columns"),
        ("arm,repeat\na,1\nA,1\n", ":3: an earlier row"),
        ("target,arm,reads\nx,a,1\n,b,1\n", ":3: the row has no target"),
        ("arm,status\na,crashed\n", r"error \(it crashed\)"),
        ('arm,reads\n"a,1\nb,2\n', ":2: .*quotes"),
        ("arm,reads\na,1\narm,turns\na,2\n", ":3: a second table"),
        ("build,reads\na,1\n", 'no row of headings with "arm"'),
        ("arm,reads\n", "no rows"),
        (b"PK\x03\x04", "save the sheet as CSV"),
        (b"PAR1 cut", "not a readable parquet"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_line(load, content, message):
    with pytest.raises(BenchlibError, match=message):
        load(content)


@given(st.sampled_from([CLEAN, *FORMS.values()]), st.data())
def test_damage_never_gives_a_traceback(tmp_path_factory, text, data):
    lines = data.draw(st.just(text.encode().split(b"\n")) | st.permutations(text.encode().split(b"\n")))
    content = b"\n".join(lines)
    start = data.draw(st.integers(0, len(content)))
    damage = data.draw(st.binary(max_size=4) | st.text(',;"%.-e9\n#²٣', max_size=6).map(str.encode))
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(content[:start] + damage + content[start + data.draw(st.integers(0, 200)) :])
    with suppress(BenchlibError):
        assert benchlib.load(path).trials["arm"].null_count() == 0


def test_a_name_that_begins_with_a_hash_is_no_comment(load):
    remarks = "# slow, noisy, redo\n#1 was run twice\n#app,new,7\n# gone,new,7\n"
    results = load(f"task,arm,reads\n#412,old,1\n#412,new,9\n#login,new,2\napp,new,3\n{remarks}")
    assert results.trials["task", "reads"].rows() == [("#412", 1), ("#412", 9), ("#login", 2), ("app", 3)]
    assert results.problems.filter(pl.col("message").str.contains("no trial")).height == 4
