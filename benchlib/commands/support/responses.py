"""One stored trial as text, to see a miss first-hand."""

import json

from benchlib.frames.runs import load_run
from benchlib.pages.text import printable
from benchlib.study.run_folder import Run
from benchlib.system.errors import BenchlibError


def stored_responses(run: Run, trial: str) -> str:
    """The question, each call with its whole response, and which parts of the known answer came back."""
    record = run.trial(trial) if trial in run.trial_ids() else None
    if record is None:
        raise BenchlibError(f'{run.folder} has no trial "{trial}"; an id looks like target/question/arm/1.1')
    results = load_run(run, trials=[trial])
    if results.shown(results.trials).is_empty():
        raise BenchlibError(
            f"the question of {trial} is held back: it counts in the verdict, and is never shown, so that "
            "an edit can be judged on questions that it was not made for"
        )
    timeline = results.timeline(trial)
    asked = [
        each.text for task in run.tasks(record.target) if task.id == record.task for each in task.questions
    ]
    calls = [
        f"> {call.tool} {json.dumps(call.input, ensure_ascii=False)}\n\n{call.result}"
        for call in timeline.calls
    ]
    marks = [
        f"{'found ' if found else 'MISSED'}  {path}:{line}  {symbol or ''}"
        for found, path, line, symbol in results.expected["found", "path", "line", "symbol"].rows()
    ]
    return printable("\n\n".join(filter(None, [*asked, record.reason, *calls, "\n".join(marks)])))
