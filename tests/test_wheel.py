import subprocess
import zipfile

from uv import find_uv_bin

from benchlib.system.resources import SHIPPED


def test_the_wheel_has_every_notebook_data_file_and_template(tmp_path):
    subprocess.run([find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", tmp_path, SHIPPED], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name.removeprefix("benchlib/shipped/") for name in wheel.namelist()}
    patterns = ("notebooks/*.ipynb", "data/**/*.*", "benchlib/pages/templates/**/*.*")
    wanted = {path.relative_to(SHIPPED).as_posix() for pattern in patterns for path in SHIPPED.glob(pattern)}
    assert {"notebooks/run_arm.ipynb", "data/studies/demo.toml"} <= wanted <= packed
