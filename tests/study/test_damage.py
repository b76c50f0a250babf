"""Studies and presets, once cut, damaged or reordered, are read or clearly refused."""

import tomllib
from contextlib import suppress

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from benchlib.running.plan import make_plan
from benchlib.study.loading import read_preset
from benchlib.system import resources
from benchlib.system.errors import BenchlibError
from tests.support.damage import damaged, with_odd_values


def spoiled(name, kind):
    """Most damage to the text is bad TOML, so values are also replaced, to reach the checks behind it."""
    good = resources.named(name, kind).read_bytes()
    return damaged(good) | with_odd_values(tomllib.loads(good.decode())).map(tomli_w.dumps).map(str.encode)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "file.toml"


@given(content=st.one_of(spoiled(name, "studies") for name in ("demo", "allocation", "probe-comparison")))
def test_a_study(path, content):
    path.write_bytes(content)
    with suppress(BenchlibError):
        assert make_plan(path).study.arms


@given(content=st.one_of(spoiled(name, "servers") for name in resources.available("servers")))
def test_a_preset(path, content):
    path.write_bytes(content)
    with suppress(BenchlibError):
        assert read_preset(str(path)).name


@pytest.mark.parametrize(("source", "message"), [("~nobody-here", "~nobody-here"), ("\\u0000", ":4: .*NUL")])
def test_a_path_that_cannot_be_one_is_refused(path, source, message):
    questions = 'questions = [{id = "q", text = "?"}]'
    path.write_text(f'[arms.a]\nserver = "codegraph"\n[targets.app]\nsource = "{source}"\n{questions}')
    with pytest.raises(BenchlibError, match=message):
        make_plan(path)
