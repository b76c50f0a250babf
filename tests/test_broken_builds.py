"""A few of the benchmark's builds of real codegraph, on the demo's bars and one of its questions."""

import pytest

from benchmarks.broken_builds import judge, written_study
from tests.support.real import require

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.mark.parametrize(
    ("build", "verdict"),
    [
        ("ranking-reversed", "fail"),
        ("indexes-nothing", "fail"),
        ("xxxx", "fail"),
        ("stubs", "fail"),
        ("padded", "fail"),
        ("json", "pass"),
        ("crlf", "pass"),
    ],
)
def test_broken_builds_fail_and_harmless_ones_pass(folder, build, verdict):
    require("npm")
    study = written_study()
    express = study["targets"]["express"]
    study["targets"] = {"express": express | {"questions": express["questions"][1:2]}}
    assert judge(build, study, folder).verdict == verdict
