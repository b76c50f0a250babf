import pytest

import benchlib
from benchlib.pages.run_tables import attendance
from tests.support.logs import ask, reply, write_log


@pytest.mark.parametrize(("text", "spent_more"), [("Yes.", False), ("long " * 500, True)])
def test_spending_is_a_lower_bound_where_an_output_count_is_a_placeholder(tmp_path, text, spent_more):
    log = write_log(tmp_path / "s1.jsonl", [ask("Why?"), reply("m", text, tokens=(10, 1))])
    assert attendance(benchlib.load(log))["spent_more"].to_list() == [spent_more]
