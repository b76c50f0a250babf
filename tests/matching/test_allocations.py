from hypothesis import given
from hypothesis import strategies as st

from benchlib.matching.allocations import read_allocations

LINE = (
    '{"query": "etag", "budget": {}, "files": [{"path": "a.js", "allowance": 3000, "finalChars": 500}, '
    '{"path": "b.js", "allowance": 100, "finalChars": 900}, {"path": "c.js", "allowance": null}]}\n'
)


def test_what_was_reserved_and_not_spent():
    (allocation,) = read_allocations(LINE)
    assert [file.unspent for file in allocation.files] == [2500, 0, None]


@given(st.integers(0, len(LINE)), st.text(max_size=5))
def test_a_damaged_line_leaves_the_others(cut, damage):
    assert read_allocations(f"{LINE[:cut]}{damage}\n{LINE}")[-1].query == "etag"
