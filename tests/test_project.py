import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from muzero.config.reference import as_markdown
from tests.helpers import ROOT, summary


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == as_markdown(), "python -m muzero.config.reference"


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, section in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE) if section else [""]
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert section in anchors, f"{page.name}: {target}#{section}"


@pytest.mark.slow
def test_a_wheel_trains_a_preset_from_any_folder(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    program = (
        "import sys; sys.path.insert(0, 'site'); import muzero.cli; assert 'site' in muzero.cli.__file__\n"
        "sys.exit(muzero.cli.main('train --env cartpole --num-actors 0 --max-env-steps 50'.split()))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)
    (run,) = tmp_path.glob("runs/cartpole-*")
    assert summary(run)["env_steps"] == 50


def test_an_environment_of_another_python_is_left_as_it_is(tmp_path):
    for name in ("with_venv.py", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("python", "python3.11", "pip3.11"):
        (tmp_path / ".venv/bin" / name).touch()
    result = subprocess.run([sys.executable, tmp_path / "with_venv.py"], capture_output=True, text=True)
    assert result.returncode == 1 and "Delete or rename it" in result.stderr
    assert len(list(tmp_path.glob(".venv/**/*"))) == 4
