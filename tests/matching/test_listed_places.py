import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchlib.matching.named_ranges import listed_places
from benchlib.matching.places import Hit

FILES = {"src/a.py", "b.go"}


@pytest.mark.parametrize(
    ("answer", "hits"),
    [
        ("src/a.py:12 run", [Hit("src/a.py", 12, None, "run")]),
        ("- `src/a.py:12` **run()**", [Hit("src/a.py", 12, None, "run")]),
        ("1. `/tree/src/a.py:3-9`", [Hit("src/a.py", 3, 9)]),
        ("```\n./src/a.py:3–9 Job.run\n```", [Hit("src/a.py", 3, 9, "Job.run")]),
        ("It is called by `run` in src/a.py, line 12.", [Hit("src/a.py", 12, None, "run")]),
        ("b.go\nos.path\n./utils", [Hit("b.go"), Hit(symbol="os.path"), Hit(symbol="./utils")]),
        ("It calls `f(x)` and `empty?`.", [Hit(symbol="f"), Hit(symbol="empty?")]),
        ("src/a.py:12, 40 `run`", [Hit("src/a.py", 12, None, "run"), Hit("src/a.py", 40, None, "run")]),
        ("| `src/a.py` | 12 | `run` |", [Hit("src/a.py", 12, None, "run")]),
        ("**src/a.py**\n- line 12: `run`", [Hit("src/a.py", 12, None, "run")]),
        ("`run`, on line 12 of `a.py`", [Hit("src/a.py", 12, None, "run")]),
        ("I do not know this repository.", []),
    ],
)
def test_answers_as_models_write_them(answer, hits):
    assert listed_places(answer, FILES, "/tree") == hits


@given(st.text(alphabet="a./:-19`* \n#[(", max_size=200))
def test_any_text_gives_hits_that_name_something(text):
    assert all(hit.path or hit.symbol for hit in listed_places(text, FILES))
