"""docs/tutorial.md, with short budgets."""

import json
import re
import runpy
import shlex
import subprocess
import sys

import pytest

import muzero
from muzero.cli import main
from tests.helpers import ROOT
from tests.rays import free_port, private_environment

SHORT = ["--num-actors", "0", "--max-env-steps"]
# As `serve run` does, but on a Ray that makes no outbound request.
SERVING = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
import requests
from muzero.runtime.ray.start import ray_session

module, name, arguments, port, bodies = json.loads(sys.argv[1])
with ray_session(None):
    from ray import serve

    serve.start(http_options={"port": port})
    serve.run(getattr(__import__(module, fromlist=[name]), name)(arguments))
    client = requests.Session()
    client.trust_env = False
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda body: client.post(f"http://127.0.0.1:{port}", json=body), bodies))
    print("ANSWERS", json.dumps([[each.status_code, each.json()] for each in answers]))
"""


def test_a_log_and_an_env_file_become_a_served_agent(tmp_path, monkeypatch, capsys, proxy):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    for language, text in blocks[:-1]:
        if language == "python":
            exec(text, {})
            continue
        for program, *arguments in map(shlex.split, text.splitlines()):
            if program == "python":
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(arguments[0], run_name="__main__")
                continue
            if arguments[0] == "train":
                arguments += (
                    [*SHORT, "3000"]
                    if "--offline" in arguments
                    else [*SHORT, "100", "--dataset-steps", "3000"]
                )
            assert main(arguments + ["--episodes", "10"] * (arguments[0] == "evaluate")) == 0
    scores = re.search(r"mean return (\S+) .*order_up_to got (\S+)", capsys.readouterr().out)
    assert (
        float(scores[1].replace(",", "")) > -800
    )  # the log's mean is -838, and the best constant order's -991
    assert "log and simulator" in (tmp_path / "report.html").read_text()

    (_, _, target, argument), (*_, request) = map(shlex.split, blocks[-1][1].splitlines())
    bodies = [
        json.loads(request),
        {"observation": [0, 0]},
        {"observation": "none"},
        {"observation": [30, 10]},
    ]
    job = json.dumps([*target.split(":"), dict([argument.split("=")]), free_port(), bodies])
    environment = private_environment(tmp_path, proxy) | {"no_proxy": "127.0.0.1,localhost"}
    output = subprocess.check_output(
        [sys.executable, "-c", SERVING, job], env=environment, text=True, timeout=300
    )
    answers = json.loads(re.search("ANSWERS (.*)", output)[1])
    assert answers.pop(2)[0] == 400
    expected = muzero.load("runs/online").act_batch([[10, 5], [0, 0], [30, 10]]).tolist()
    assert answers == [[200, {"action": action}] for action in expected] and expected[1] > expected[2]
    with pytest.raises(BlockingIOError):
        proxy.accept()
