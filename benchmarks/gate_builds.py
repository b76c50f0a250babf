"""Gates many builds in one run, as `benchlib ab` would gate each, but with no report.

    python gate_builds.py STUDY.json OUT

If OUT exists, it is only judged again. It prints a line of JSON for each arm but the first.
It uses only what every release has, so that an older checkout can run it with its folder as PYTHONPATH.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import benchlib
from benchlib.study.bars import history_bars
from benchlib.study.schema import Study
from tests.support.studies import run_in_process


def gate_each(study: dict[str, Any], out: Path) -> Iterator[dict[str, Any]]:
    study = study | {"same_build": True}
    # A build that cannot start ends the run, and is judged like any other.
    if not out.exists():
        with suppress(benchlib.BenchlibError):
            run_in_process(study, out)
    results = benchlib.load(out)
    for arm in list(study["arms"])[1:]:
        bars = [bar | {"arm": arm} for bar in history_bars()]
        gate = benchlib.gate(results, Study.model_validate(study | {"bars": bars}))
        why = {each.name: each.reason for each in gate.all if each.verdict == gate.verdict != "pass"}
        yield {"arm": arm, "verdict": gate.verdict, "why": why}


def main() -> None:
    for verdict in gate_each(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])):
        print(json.dumps(verdict), flush=True)


if __name__ == "__main__":
    main()
