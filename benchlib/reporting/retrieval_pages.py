"""The pages of a study of the kind `retrieval`: the summary, and one for each language and server."""

from pathlib import Path

from benchlib.reporting.pages import Page
from benchlib.study.presets import BASELINES
from benchlib.study.run import Run


def pages(run: Run, folder: Path) -> list[Page]:
    """None shows timelines, since there are thousands. The summary writes its tables into `folder`."""
    servers = [arm for arm, preset in run.manifest.presets.items() if preset.name not in BASELINES]
    return [
        Page("report_retrieval", parameters={"folder": str(folder)}, targets=()),
        *(Page("report_server", f"servers/{arm}", {"arm": arm}, targets=()) for arm in servers),
        *(
            Page("report_probe", f"languages/{name}", {"target": name}, targets=())
            for name in run.study.targets
        ),
    ]
