import pytest

from benchlib.matching.line_index import index_of
from benchlib.matching.reader import read_response
from tests.support.studies import write_files


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    files = {"lib/view.js": "view();\n" * 50, "lib/a, b.js": "other();\n" * 50}
    return index_of(write_files(tmp_path_factory.mktemp("tree"), files))


@pytest.mark.parametrize(
    ("response", "line", "end_line"),
    [
        ("render,lib/view.js,12,0.5", 12, None),
        ("file,score,line\r\nlib/view.js,7,12\r\n", 12, None),
        ("start_line\tend_line\tname\tpath\n12\t20\trender\tlib/view.js", 12, 20),
        ("| File | Name | Start line | End line |\n|-|-|-|-|\n| `lib/view.js` | a, b | 12 | 20 |", 12, 20),
        ("results[1]{name,file,rank,lines}:\n  render,lib/view.js,1,12-20", 12, 20),
        ('"name";"file";"hits";"line"\n"a; b";"lib/view.js";3;12', 12, None),
        ('@1=lib/view.js\n\ntables=s:id|file|rank|line|text\n\ns,@1::render,@1,1,12,"f(\n)"', 12, None),
        ("@1=lib/\nrender,@1view.js,12", 12, None),
        ('{"columns":["file","degree","line"],"rows":[["lib/view.js",3,12]]}', 12, None),
        ("file,matches\nlib/view.js,12", None, None),
        ("lib/view.js:12,3", 12, None),
    ],
)
def test_a_line_is_read_from_its_own_column(index, response, line, end_line):
    places = read_response(response, index).places
    assert [(each.path, each.line, each.end_line) for each in places] == [("lib/view.js", line, end_line)]


def test_a_quoted_path_may_hold_the_delimiter(index):
    (place,) = read_response('other,"lib/a, b.js",9', index).places
    assert (place.path, place.line) == ("lib/a, b.js", 9)
