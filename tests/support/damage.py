"""Strategies that cut, damage and reorder a good input."""

import copy

from hypothesis import strategies as st

_MARKS = st.text("\n\t\0 \"'`*#:,.-=[]{}\\09e²٣", max_size=5)
ODD_VALUES = st.sampled_from(
    [
        True, -1, 0, 1.5, 2**62, float("nan"), float("inf"), "", " ", "x", "~x", "\0", "(", "{", "'", "../x",
        [], [1], [""], [[]], [{}], {}, {"x": 1},
    ]
)  # fmt: skip


@st.composite
def damaged(draw, good):
    """Text or bytes, with its lines perhaps shuffled, stretches of it replaced, and its end perhaps cut."""
    lines = good.splitlines(keepends=True)
    content = good[:0].join(draw(st.just(lines) | st.permutations(lines)))
    is_text = isinstance(good, str)
    junk = _MARKS | st.text(max_size=4) if is_text else _MARKS.map(str.encode) | st.binary(max_size=4)
    for start in draw(st.lists(st.integers(0, len(content)), max_size=3)):
        content = content[:start] + draw(junk) + content[start + draw(st.integers(0, 20)) :]
    return content[: draw(st.none() | st.integers(0, len(content)))]


@st.composite
def with_odd_values(draw, good):
    """Nested lists and dicts, with one or two of their values replaced."""
    document = copy.deepcopy(good)
    for holder, key in draw(st.lists(st.sampled_from(list(places_in(document))), min_size=1, max_size=2)):
        holder[key] = copy.deepcopy(draw(ODD_VALUES))
    return document


def places_in(value):
    """Each list or dict within `value`, with each of its keys."""
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield value, key
        yield from places_in(child)
