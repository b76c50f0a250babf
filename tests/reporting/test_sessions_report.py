from benchlib.reporting.export import write_reports
from tests.support.logs import EXPLORE, reply, session, write_log


def test_a_warm_up_counts_only_in_the_spending(tmp_path):
    write_log(tmp_path / "logs/s1.jsonl", session(tool=EXPLORE))
    write_log(tmp_path / "logs/agent-a.jsonl", [reply("m", session="s2", isSidechain=True, agentId="a")])
    page = write_reports(tmp_path / "logs", public=True, out=tmp_path / "out")
    text = page.with_suffix(".md").read_text()
    assert "codegraph was called in 1 of 1 session" in text
    assert "Median calls: 1 in all" in text
    assert "210 tokens" in text and "1 session that never got a reply" in text
