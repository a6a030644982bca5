import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIND_EXAMPLES = "from dm_operator.sandbox.examples import *; print(examples_directory())"


def test_the_wheel_holds_the_package_and_finds_its_examples(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(site)

    code = {str(path.relative_to(ROOT / "operator")) for path in ROOT.glob("operator/**/*.py")}
    examples = {f"dm_operator/{path.relative_to(ROOT)}" for path in ROOT.glob("examples/**/*.*")}
    assert shipped == code | examples | {"dm_operator/py.typed"}
    found = subprocess.check_output([sys.executable, "-c", FIND_EXAMPLES], cwd=site, text=True)
    assert Path(found.strip()) == site / "dm_operator" / "examples"
