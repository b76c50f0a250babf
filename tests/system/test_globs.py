import pytest

from benchlib.system.files import matches


@pytest.mark.parametrize(
    ("glob", "path", "expected"),
    [
        ("lib/*", "lib/a.js", True),
        ("lib/*", "lib/router/a.js", False),
        ("lib/**", "lib/router/a.js", True),
        ("lib/", "lib/router/a.js", True),
        ("**/fake/**", "fake/a.go", True),
        ("**/fake/**", "unfake/a.go", False),
        ("a.js", "a-js", False),
        (".\\pages\\[id].tsx", "pages/[id].tsx", True),
    ],
)
def test_only_two_stars_cross_folders(glob, path, expected):
    assert matches(path, [glob]) is expected
