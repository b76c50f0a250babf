"""Whether two arms are builds of one server, or different servers that a study ranks."""

from benchlib.study.presets import BASELINES
from benchlib.study.records import IndexRecord
from benchlib.study.run_folder import Run


def are_builds(run: Run, arm: str, other: str) -> bool:
    """Two of three signs must agree: the presets' names, the names that the servers give, and their tools.

    A preset is often named after a file such as `old.py`, and a build may rename itself or its tools.
    """
    presets = {name.lower(): preset for name, preset in run.manifest.presets.items()}
    arm, other = arm.lower(), other.lower()
    if arm == other or arm not in presets or other not in presets:
        return False
    names = {presets[arm].name, presets[other].name}
    if len(names) > 1 and (run.study.traits.report == "report_ranking" or names & set(BASELINES)):
        return False
    one, two = _first_index(run, arm), _first_index(run, other)
    if one is None or two is None:
        return True
    # Earlier releases did not record the server's name.
    same_name = one.server_name == two.server_name or None in (one.server_name, two.server_name)
    shared_tools = {tool["name"] for tool in one.tools} & {tool["name"] for tool in two.tools}
    return (len(names) == 1) + same_name + bool(shared_tools) >= 2


def _first_index(run: Run, arm: str) -> IndexRecord | None:
    name = next(name for name in run.manifest.presets if name.lower() == arm)
    indexes = (run.find(IndexRecord, target, name) for target in run.study.targets)
    return next((index for index in indexes if index and not index.error), None)
