"""A gate's verdicts for continuous integration: JUnit XML, and a summary for a pull request."""

from pathlib import Path
from xml.etree import ElementTree

from benchlib.frames.results import Results
from benchlib.gating.verdict import Gate
from benchlib.pages.agent_command import agent_command
from benchlib.pages.findings import lost_files_table, summarise
from benchlib.pages.text import details, printable, say, stack
from benchlib.system.files import user_path

_LOST_FILES_SHOWN = 20
_JUNIT_TAGS = {"fail": "failure", "inconclusive": "error", "not measured": "skipped"}


def junit_xml(gate: Gate, name: str) -> str:
    """A test case for each bar, and for each check that did not pass.

    Whatever keeps the gate from passing is a failure or an error, never a skip.
    """
    suite = ElementTree.Element("testsuite", name=printable(name))

    def add(title: str, tag: str | None, reason: str, trials: list[str]) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=printable(name), name=printable(title))
        if tag:
            ElementTree.SubElement(case, tag, message=printable(reason)).text = printable("\n".join(trials))
        ElementTree.SubElement(case, "system-out").text = printable(reason)

    for bar in (*gate.bars, *gate.failed_checks):
        tag = "error" if bar.hard and bar.verdict == "not measured" else _JUNIT_TAGS.get(bar.verdict)
        add(bar.name, tag, bar.reason, bar.trials)
    if gate.verdict == "inconclusive" and suite.find("*/error") is None:
        add("The gate", "error", gate.reason, [])

    suite.set("tests", str(len(suite)))
    if gate.caveats:
        ElementTree.SubElement(suite, "system-out").text = printable("\n".join(gate.caveats))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    root = ElementTree.Element("testsuites", suite.attrib)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def markdown_summary(gate: Gate, name: str, results: Results) -> str:
    """It names files and queries, and quotes neither source nor commit messages."""
    summary = stack(
        say("### {name}: {verdict}" if gate.all else "### {name}", name=name, verdict=gate.verdict),
        summarise(results, gate, public=True),
        details(
            "Files that are no longer delivered whole", lost_files_table(results, True, _LOST_FILES_SHOWN)
        ),
        agent_command(results, public=True),
    )
    return summary.markdown + "\n"


def write_output(path: Path, text: str) -> None:
    """In place, because a CI runner may hand over a file that it watches, or a device."""
    path = user_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
