import json
import re
import socket
import subprocess
import time

import nbformat
import pytest

from benchlib.commands.support.lab import own_notebook, sanitized
from benchlib.system.errors import BenchlibError
from benchlib.system.kernels import Kernel
from benchlib.system.resources import SHIPPED, find_run
from tests.support.browser import chromium_page
from tests.support.studies import benchlib_command, command_line, run_in_process, write_files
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


@pytest.mark.slow
def test_jupyterlab_runs_the_explore_notebook_and_shows_a_chart(run, tmp_path, monkeypatch):
    shipped = (SHIPPED / "notebooks/explore.ipynb").read_bytes()
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "runtime"))
    notebook = nbformat.read(own_notebook(run.folder), 4)
    plain_chart = "alt.Chart(trials.select('arm')).mark_bar().encode(y='arm', x='count()')"
    notebook.cells.insert(5, nbformat.v4.new_markdown_cell("Mine <script>window.ran = 1</script>"))
    notebook.cells.insert(7, nbformat.v4.new_code_cell(plain_chart))
    nbformat.write(notebook, run.folder / "explore.ipynb")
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
            assert page.locator(".jp-RenderedSVG img").count() == 2
            assert page.locator(".jp-RenderedSVG img").first.bounding_box()["width"] > 300
            assert "Nothing is missed" in "".join(outputs.all_inner_texts())
            assert page.get_by_text("Jupyter news").count() == 0
            assert outside == []

            page.get_by_role("menuitem", name="File", exact=True).click()
            page.get_by_text("Save and Export Notebook As").click()
            page.locator(".lm-Menu-itemLabel").get_by_text("HTML", exact=True).click()
            assert page.locator(".jp-Dialog input[type=checkbox]").first.is_checked(), "Sanitize"
            with page.expect_download() as download:
                page.locator(".jp-Dialog .jp-mod-accept").click()
            download.value.save_as(tmp_path / "exported.html")
            page.on("dialog", lambda leaving: leaving.accept())
            page.goto((tmp_path / "exported.html").as_uri())
            text = "".join(page.locator(".jp-RenderedHTMLCommon").all_inner_texts())
            assert not re.search(r"</?(style|thead|th|p|h2|details)\b|text-align", text)
            assert page.locator("th", has_text="Finding").is_visible()
            assert page.evaluate("window.ran") is None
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


def test_two_folders_of_logs_with_one_name_keep_their_own_notebooks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop, blog = (write_files(tmp_path / name / "logs", {"a.jsonl": ""}) for name in ("shop", "blog"))
    copies = [own_notebook(logs) for logs in (shop, blog, shop, blog)]
    assert copies[0] == copies[2] != copies[1] == copies[3]
    assert str(shop) in copies[0].read_text()


def test_a_sanitised_timeline_keeps_its_layout_and_no_other_style():
    clean = sanitized('<style>body {}</style><details class="timeline"><div class="nested">a</div></details>')
    assert ".timeline .nested" in clean and '<div class="nested">' in clean and "body {}" not in clean


def explored(copy):
    with Kernel() as kernel:
        return str([cell.get("outputs") for cell in kernel.execute(copy, {}).cells])


@pytest.mark.slow
def test_a_tables_baseline_has_its_own_name_and_a_study_can_change_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"a,old,{10 + n}\na,fast,{1 + n}\n" for n in range(3))
    study = 'baseline = "fast"\n[arms.old]\n[arms.fast]\n'
    write_files(tmp_path, {"times.csv": f"target,arm,duration_s\n{rows}", "other.toml": study})
    assert "| All targets | old | fast |" in explored(own_notebook(tmp_path / "times.csv"))
    assert "| All targets | fast | old |" in explored(own_notebook(tmp_path / "times.csv", "other.toml"))


def test_a_notebook_finds_the_runs_beside_its_own_folder(tmp_path, monkeypatch):
    write_files(tmp_path, {"runs/languages/run.json": "", "notebooks/review.ipynb": ""})
    monkeypatch.chdir(tmp_path / "notebooks")
    assert find_run("runs/languages").resolve() == tmp_path / "runs/languages"
    assert find_run().resolve() == tmp_path / "runs/languages"
    assert str(find_run("runs/missing")) == "runs/missing"


@pytest.mark.slow
def test_importing_a_table_points_to_report(tmp_path):
    (tmp_path / "times.csv").write_text("arm,duration_s\n")
    done = benchlib_command("import", tmp_path / "times.csv")
    assert done.returncode == 2 and f"benchlib report {tmp_path}/times.csv" in done.stderr


def test_with_no_run_it_says_how_to_make_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BenchlibError, match="benchlib demo"):
        find_run()
