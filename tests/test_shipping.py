import pickle
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PACK = """
import pickle, sys
from muzero.usercode.shipping import pack_user_code
from tests.helpers import setup_of
setup = setup_of(sys.argv[1])
open("../parcel", "wb").write(pickle.dumps((pack_user_code(setup.config.env.id), pickle.dumps(setup))))
"""
ADOPT = """
import pickle
from muzero.usercode.shipping import adopt_user_code
code, setup = pickle.load(open("parcel", "rb"))
adopt_user_code(code)
print(pickle.loads(setup).source.make().spec.shape)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["envs/maze.py:Maze", "registry:Maze-v0"])
def test_imported_files_and_no_others_reach_a_node_that_lacks_them(tmp_path, name):
    project = tmp_path / "project"
    (project / "envs").mkdir(parents=True)
    shutil.copy(ROOT / "tests/toys.py", project / "envs/neighbour.py")
    (project / "envs/maze.py").write_text("from neighbour import Named as Maze")
    (project / "registry.py").write_text(
        "import gymnasium, envs.neighbour\ngymnasium.register('Maze-v0', envs.neighbour.Named)"
    )
    (project / "passwords.py").write_text("password = 'swordfish'")
    prefix = f"import sys; sys.path.append({str(ROOT)!r})"
    subprocess.run([sys.executable, "-c", prefix + PACK, name], cwd=project, check=True)
    shutil.rmtree(project)
    assert len(pickle.loads((tmp_path / "parcel").read_bytes())[0].sources) == 2
    assert subprocess.check_output([sys.executable, "-c", ADOPT], cwd=tmp_path, text=True) == "(3,)\n"
