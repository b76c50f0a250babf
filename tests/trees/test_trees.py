import hashlib
import io
import os
import shutil
import sys
import tarfile
import zipfile

import pytest

from benchlib.study.schema import Target
from benchlib.system.errors import BenchlibError
from benchlib.trees.pinned import fetch_tree
from benchlib.trees.registries import unpack
from tests.support.real import require
from tests.support.studies import EXPRESS, commit_all, git, write_files

FILES = {"a.py": "one\ntwo", "sub/b.py": "three\n", ".gitignore": "*.log\n", "sub/noise.log": "x"}
KEPT = {"a.py": 2, "sub/b.py": 1, ".gitignore": 1}


def state_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("is_repository", [True, False])
def test_a_folder_is_copied_without_its_ignored_files_and_left_alone(tmp_path, is_repository):
    folder = write_files(tmp_path / "app", FILES)
    commit = commit_all(folder) if is_repository else None
    write_files(folder, {"new.py": ""})
    before = state_of(folder)
    tree = fetch_tree(Target(source=str(folder)))
    assert (tree.lines(), tree.commit) == (KEPT | {"new.py": 0}, commit)
    assert state_of(folder) == before


def test_links_out_of_a_tree_are_dropped(tmp_path):
    folder = write_files(tmp_path / "app", FILES)
    (tmp_path / "private.txt").write_text("private")
    (folder / "out").symlink_to("../private.txt")
    (folder / "in").symlink_to("a.py")
    tree = fetch_tree(Target(source=str(folder))).path
    assert (tree / "in").read_text() == "one\ntwo"
    assert not (tree / "out").is_symlink()


def test_a_git_url_gives_the_commit_that_its_ref_names(tmp_path):
    origin = write_files(tmp_path / "origin", FILES)
    first = commit_all(origin)
    git(origin, "tag", "--annotate", "v1", "--message", "v1")
    second = commit_all(write_files(origin, {"a.py": "changed\n"}))
    url = origin.as_uri()
    assert fetch_tree(Target(source=url)).commit == second
    for ref in ("v1", first, first[:8]):
        tree = fetch_tree(Target(source=url, ref=ref))
        assert (tree.commit, tree.lines()) == (first, KEPT)
    assert fetch_tree(Target(source=url, subfolder="sub")).lines() == {"b.py": 1}
    with pytest.raises(BenchlibError, match='no branch or tag "v2"'):
        fetch_tree(Target(source=url, ref="v2"))
    with pytest.raises(BenchlibError, match=r"no folder \.\."):
        fetch_tree(Target(source=url, subfolder=".."))
    shutil.rmtree(origin)
    assert fetch_tree(Target(source=url, ref=first)).lines() == KEPT


def test_npm_gives_a_version_or_says_that_there_is_none():
    require("npm")
    tree = fetch_tree(Target(source=EXPRESS))
    assert (tree.version, tree.lines()["lib/express.js"]) == ("5.3.0", 81)
    with pytest.raises(BenchlibError, match="No matching version"):
        fetch_tree(Target(source="npm:express@5.999.0"))


def write_tar(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    return path


@pytest.mark.slow
def test_pypi_is_pips_own_index_is_checked_by_hash_and_runs_no_code(tmp_path, monkeypatch):
    index = tmp_path / "simple" / "probe-pkg"
    index.mkdir(parents=True)
    setup = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    archive = write_tar(index / "probe_pkg-1.0.tar.gz", {"probe_pkg-1.0/setup.py": setup})
    shutil.copy(archive, index / "probe_pkg-2.0.tar.gz")
    hashes = {"1.0": hashlib.sha256(archive.read_bytes()).hexdigest(), "2.0": "0" * 64}
    links = (f'<a href="probe_pkg-{version}.tar.gz#sha256={sha}">x</a>' for version, sha in hashes.items())
    (index / "index.html").write_text("".join(links))
    monkeypatch.setenv("PIP_INDEX_URL", index.parent.as_uri())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index.parent.as_uri())
    monkeypatch.setenv("BENCHLIB_CACHE", str(tmp_path / "cache"))
    assert fetch_tree(Target(source="pypi:probe-pkg==1.0")).lines() == {"setup.py": 1}
    assert not (tmp_path / "ran").exists()
    with pytest.raises(BenchlibError, match=r"(?i)hash mismatch"):
        fetch_tree(Target(source="pypi:probe-pkg==2.0"))
    with pytest.raises(BenchlibError, match="no such package or version"):
        fetch_tree(Target(source="pypi:probe-pkg==3.0"))


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_an_archive_unpacks_only_inside_its_folder(tmp_path, kind):
    archive = tmp_path / "package"
    if kind == "tar":
        write_tar(archive, {"top/../../escaped": "x"})
    else:
        with zipfile.ZipFile(archive, "w") as zipped:
            zipped.writestr("top/../../escaped", "x")
    with pytest.raises(BenchlibError, match="outside its own folder"):
        unpack(archive, tmp_path / "files")
    assert not (tmp_path / "escaped").exists()


def test_a_tar_gives_its_files_but_no_link_or_device_even_without_tarfiles_filters(tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile, "data_filter", raising=False)
    kinds = {
        "out": tarfile.SYMTYPE,
        "hard": tarfile.LNKTYPE,
        "pipe": tarfile.FIFOTYPE,
        "out/a": tarfile.REGTYPE,
    }
    with tarfile.open(tmp_path / "package", "w") as archive:
        for name, kind in kinds.items():
            entry = tarfile.TarInfo(f"top/{name}")
            entry.type, entry.linkname, entry.mode = kind, str(tmp_path), 0o4777
            archive.addfile(entry, io.BytesIO())
    top = unpack(tmp_path / "package", tmp_path / "files")
    assert sorted(top.rglob("*")) == [top / "out", top / "out/a"]
    assert (top / "out/a").stat().st_mode == 0o100755
    assert not (tmp_path / "a").exists()


def test_a_subfolder_obeys_the_ignore_file_above_it_unless_it_is_ignored_whole(tmp_path):
    folder = write_files(tmp_path / "app", FILES | {".gitignore": "*.log\nvendor/\n", "vendor/v.py": ""})
    assert fetch_tree(Target(source=str(folder), subfolder="sub")).lines() == {"b.py": 1}
    assert fetch_tree(Target(source=str(folder), subfolder="vendor")).lines() == {"v.py": 0}


@pytest.mark.parametrize("is_absolute", [True, False])
def test_a_tracked_folder_that_became_a_link_is_not_followed(tmp_path, is_absolute):
    folder = write_files(tmp_path / "app", FILES)
    commit_all(folder)
    moved = (folder / "sub").rename(tmp_path / "moved")
    (folder / "sub").symlink_to(moved if is_absolute else "../moved")
    assert fetch_tree(Target(source=str(folder))).lines().keys() == {"a.py", ".gitignore"}


@pytest.mark.skipif(sys.platform == "darwin", reason="its file names are always UTF-8")
def test_a_clean_working_tree_equals_its_commit_whatever_its_files_are_called(tmp_path):
    folder = write_files(tmp_path / "it's [an] app", {os.fsdecode(b"caf\xe9.py"): "", "-a\nb.py": ""})
    commit_all(folder)
    assert fetch_tree(Target(source=str(folder))) == fetch_tree(Target(source=str(folder), ref="main"))
    with pytest.raises(BenchlibError, match='no branch, tag or commit "master"'):
        fetch_tree(Target(source=str(folder), ref="master"))


def test_a_study_in_its_own_target_is_no_part_of_the_tree(tmp_path):
    study = '[arms.new]\n[targets.own]\nsource = "."\n[[targets.own.questions]]\nanswer = ["a.py"]\n'
    write_files(tmp_path, {"a.py": "", "bench/study.toml": study, "rust.toml": "[targets.wasm]\n"})
    assert set(fetch_tree(Target(source=str(tmp_path))).lines()) == {"a.py", "rust.toml"}
    commit_all(tmp_path)
    assert fetch_tree(Target(source=str(tmp_path))) == fetch_tree(Target(source=str(tmp_path), ref="main"))
