"""Many terminal UI trials, several at a time: do all end correctly, and leave nothing running?

    python -m benchmarks.interactive_soak [--trials 20] [--workers 3]

The client, tmux and codegraph are real; the model is scripted. The trials differ
in their subagents and in how slowly the answer comes, and run through `benchlib run` as a user's would.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import tomli_w

import benchlib
from tests.support.claude_code import claude_program
from tests.support.scripted_model import Call, Reply, Request, ScriptedModel, turns

ANSWER = "The whole answer begins here,\ngoes on,\nand ends here."
QUERY = Call("mcp__codegraph__codegraph_explore", {"query": "res.send ETag"})
DELEGATE = Call("Agent", {"description": "Look", "prompt": "Find the ETag code.", "subagent_type": "Explore"})


def script(slowness: float, request: Request) -> Reply | str:
    variety = zlib.crc32(request.headers.get("x-claude-code-session-id", "").encode())
    if request.is_subagent:
        finding = Reply("The subagent's finding.", delay_s=variety % 4 * slowness)
        return turns(Reply(calls=[QUERY, Call("Read", {"file_path": "index.js"})]), finding)(request)
    if request.turn == 0:
        return Reply(calls=[QUERY, *[DELEGATE] * (variety % 3)])
    if json.dumps(request.body["messages"]).count("subagent's finding") < variety % 3:
        return Reply("Waiting.", delay_s=variety % 5 * slowness)
    return Reply(ANSWER, event_delay_s=2 * slowness if variety % 7 < 2 else 0)


def still_running(mark: str) -> list[str]:
    """Every process of the run inherits a TMPDIR under the marked folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and mark in process.environ().get("TMPDIR", ""):
                found.append(" ".join(process.cmdline())[:120])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--slowness", type=float, default=1, help="multiplies the model's delays")
    options = parser.parse_args()
    study = {
        "kind": "sessions",
        "runner": "interactive",
        "repeats": options.trials,
        "workers": options.workers,
        "claude": {"program": str(claude_program())},
        "arms": {"codegraph": {"server": "codegraph"}},
        "targets": {"express": {"source": "npm:express@5.3.0", "questions": [{"id": "q", "text": "ETags?"}]}},
    }
    model = ScriptedModel(partial(script, options.slowness))
    mark = uuid.uuid4().hex[:8]
    with tempfile.TemporaryDirectory(prefix=mark) as name, model:
        folder = Path(name)
        (folder / "soak.toml").write_text(tomli_w.dumps(study))
        command = [sys.executable, "-m", "benchlib", "run", "soak.toml", "--out", "run", "--max-cost", "100"]
        started = time.monotonic()
        subprocess.run(command, cwd=folder, env=os.environ | model.environment | {"TMPDIR": name}, check=True)
        seconds, left = time.monotonic() - started, still_running(mark)
        results = benchlib.load(folder / "run")
        trials = results.trials
        whole = [
            results.timeline(trial).final_text == ANSWER for trial in trials.filter(status="ok")["trial"]
        ]
    counted, sent = trials["tokens"].sum(), sum(model.totals().values())
    print(f"{sum(whole)} of {trials.height} trials ended ok with the whole answer, in {seconds:.0f} s")
    print(f"Subagents: {results.messages.filter(results.messages['thread'] != 'main')['thread'].n_unique()}")
    print(f"Tokens: {counted:,} counted, {sent:,} sent")
    print(f"Left running: {left or 'nothing'}")
    sys.exit(0 if sum(whole) == trials.height == options.trials and counted == sent and not left else 1)


if __name__ == "__main__":
    main()
