import json

from hypothesis import given
from hypothesis import strategies as st

from benchlib.matching.places import Hit, read_hits
from benchlib.study.loading import read_preset
from benchlib.study.probe_rules import Rule
from benchlib.system.resources import available

GROUPED = "a.py:\n  f 3-9\n  g 12-14\nb.py:\n  h 1-2\n"
NESTED = json.dumps({"file": "/tree/a.py", "symbols": [{"name": "f", "at": {"line": 3}}, {"name": "g"}, 7]})


def places(text, **rule):
    return [(hit.path, hit.line, hit.symbol) for hit in read_hits(text, [Rule(**rule)], "/tree")]


def test_rows_share_the_groups_of_the_part_that_they_are_in():
    found = places(GROUPED, within=r"^(?P<path>\S+):\n(  .*\n)+", pattern=r"(?P<symbol>\w+) (?P<line>\d+)-")
    assert found == [("a.py", 3, "f"), ("a.py", 12, "g"), ("b.py", 1, "h")]


def test_json_fields_come_from_the_record_or_around_it():
    found = places(NESTED, each="symbols", fields={"symbol": "name", "line": "at.line", "path": "file"})
    assert found[:2] == [("a.py", 3, "f"), ("a.py", None, "g")]


def test_a_pattern_takes_json_strings_apart():
    text = json.dumps({"by": ["./a.py::f", "/treetop/b.py::g", None]})
    found = places(text, each="by", pattern=r"(?P<path>.+)::(?P<symbol>.+)")
    assert found == [("a.py", None, "f"), ("/treetop/b.py", None, "g")]


def test_a_qualified_name_is_its_last_part():
    assert all(Hit(symbol=symbol).names("run") for symbol in ("run", "a.py::Job.run", "Job::run", "Job#run"))
    assert not any(Hit(symbol=symbol).names("run") for symbol in ("rerun", "run_all", "run.js", None))


def test_nesting_too_deep_for_json_is_no_hit():
    assert places("[" * 100_000, each="", fields={"path": "file"}) == []


PRESETS = [read_preset(path) for path in available("servers").values()]
RULES = [
    rule for preset in PRESETS for part in (preset.envelope, *preset.probe.values()) for rule in part.read
]
KEYS = st.sampled_from(["results", "edges", "file_path", "line", "code", "called_by", "call_site", "name"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
)


@given(JSON.map(json.dumps) | st.sampled_from([GROUPED, NESTED]), st.integers(0, 300))
def test_any_response_gives_well_formed_hits(text, cut):
    for hit in read_hits(text, RULES) + read_hits(text[:cut], RULES):
        assert hit.line is None or hit.line > 0
        assert all(part is None or isinstance(part, str) for part in (hit.path, hit.symbol, hit.code))
