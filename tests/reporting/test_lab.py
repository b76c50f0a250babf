import json
import socket
import subprocess
import time

import nbformat
import pytest

from benchlib.reporting.lab import newest_run, own_notebook
from benchlib.study.errors import BenchlibError
from benchlib.study.resources import SHIPPED
from tests.support.browser import chromium_page
from tests.support.studies import command_line, run_in_process, write_files
from tests.support.toy_server import toy_arm


@pytest.fixture
def run(tmp_path):
    tree = write_files(tmp_path / "tree", {"a.py": "def pay(): ...\n", "b.py": "pay()\n"})
    study = {
        "arms": {"baseline": toy_arm(tmp_path), "new": toy_arm(tmp_path, env={"TOY_MAX_FILES": "1"})},
        "targets": {
            "shop": {"source": str(tree), "questions": [{"id": "q", "text": "pay", "answer": ["b.py"]}]}
        },
        "bars": [{"name": "Nothing is missed", "metric": "answers_missed", "rule": "every", "at_most": 0}],
    }
    return run_in_process(study, tmp_path / "runs" / "my run")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_token(server, runtime):
    while server.poll() is None:
        for file in runtime.glob("jpserver-*.json"):
            if file.read_text().rstrip().endswith("}"):
                return json.loads(file.read_text())["token"]
        time.sleep(0.2)
    pytest.fail("JupyterLab ended")


def test_jupyterlab_runs_the_explore_notebook_and_shows_a_chart(run, tmp_path, monkeypatch):
    shipped = (SHIPPED / "notebooks/explore.ipynb").read_bytes()
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "runtime"))
    port = free_port()
    server = subprocess.Popen(command_line("lab", "--no-browser", "--port", port), cwd=tmp_path)
    try:
        token = wait_for_token(server, tmp_path / "runtime")
        with chromium_page() as (page, outside):
            page.set_viewport_size({"width": 1280, "height": 6000})
            page.goto(f"http://127.0.0.1:{port}/?token={token}")
            page.get_by_text("| Idle").wait_for()
            page.get_by_role("menuitem", name="Run", exact=True).click()
            page.locator(".lm-Menu-item[data-command='runmenu:run-all']").click()

            outputs = page.locator(".jp-OutputArea-output")
            failure = page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
            outputs.locator(".timeline").or_(failure).first.wait_for()
            assert failure.all_inner_texts() == []
            assert page.locator(".jp-RenderedSVG img").bounding_box()["width"] > 300
            assert outputs.get_by_text('The gate fails on "Nothing is missed".').is_visible()
            assert outside == []
    finally:
        server.terminate()
        server.wait()
    assert (SHIPPED / "notebooks/explore.ipynb").read_bytes() == shipped


def test_the_users_copy_keeps_its_edits(run):
    copy = own_notebook(run.folder)
    notebook = nbformat.read(copy, 4)
    notebook.cells.append(nbformat.v4.new_code_cell("mine"))
    nbformat.write(notebook, copy)
    assert nbformat.read(own_notebook(run.folder), 4).cells[-1].source == "mine"


def test_logs_are_explored_from_the_current_folder(tmp_path, monkeypatch):
    logs = write_files(tmp_path / "it's logs", {"a.jsonl": ""})
    monkeypatch.chdir(tmp_path)
    copy = own_notebook(logs)
    assert copy.parent == tmp_path
    assert f"run = {str(logs)!r}" in nbformat.read(copy, 4).cells[1].source


def test_with_no_run_it_says_how_to_make_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BenchlibError, match="benchlib demo"):
        newest_run()
