"""Clusters that grow, and clusters that others use too."""

import json
import subprocess
import sys

import psutil
import pytest

from tests.faults import VICTIMS, check_every_step_is_stored_once_and_in_order
from tests.helpers import metrics, summary, toy, wait_for
from tests.rays import actors_of, connections_of, free_port, off_loopback, started

HEAD = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"  # as Ray's fake node provider names it
# Named as a module, since the wheel lacks the defaults that its own type would read.
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
TENANT = """
import sys, ray
ray.init(sys.argv[1])
groups = [ray.util.placement_group([{"CPU": count}]) for count in (2, 4)]
ray.get([group.ready() for group in groups])
for group in groups:
    print("holding", flush=True)
    input()
    ray.util.remove_placement_group(group)
input()
"""


def nodes_of(cluster, kind):
    """The raylet that each such actor runs under."""
    return [actor.ppid() for actor in actors_of(cluster.process, kind)]


@pytest.mark.slow
def test_rays_autoscaler_adds_workers_for_a_run_and_the_head_gets_no_actor(tmp_path, launch):
    port = free_port()
    worker = {"resources": {"CPU": 2, "TPU": 0, "object_store_memory": 1 << 27}, "max_workers": 2}
    types = {"ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0}, "worker": worker}
    config = {
        "cluster_name": "test",
        "provider": {
            "type": "external",
            "module": PROVIDER,
            "gcs_address": f"127.0.0.1:{port}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
        },
        "available_node_types": {
            name: {"node_config": {}, "min_workers": 0, **each} for name, each in types.items()
        },
        "head_node_type": "ray.head.default",
        "max_workers": 2,
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "file_mounts_sync_continuously": False,
        **{f"{name}_commands": [] for name in ("initialization", "setup", "head_setup", "worker_setup")},
        **{f"{name}_start_ray_commands": [] for name in ("head", "worker")},
    }
    config["provider"] |= {"disable_launch_config_check": True, "launch_multiple": True, "head_node_id": HEAD}
    (path := tmp_path / "autoscaling.json").write_text(json.dumps(config))
    variables = {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_enable_autoscaler_v2": "1",
    }
    variables |= {"RAY_CLOUD_INSTANCE_ID": HEAD, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD}
    with started(tmp_path, "--num-cpus=0", f"--autoscaling-config={path}", port=port, **variables) as cluster:
        (head,) = [
            each.pid for each in psutil.Process(cluster.process.pid).children() if each.name() == "raylet"
        ]
        options = ["--address", cluster.address, "--num-actors", 2, "--run-dir", run := tmp_path / "run"]
        process = launch("--env", toy("Named"), *options, "--checkpoint.seconds", 1, env=cluster.environment)
        wait_for(lambda: summary(run).get("training_steps"), process)
        wait_for(lambda: len({*nodes_of(cluster, "SelfPlay"), *nodes_of(cluster, "Learner")}) == 2, process)
        assert head not in [node for kind in VICTIMS for node in nodes_of(cluster, kind)]
        assert not off_loopback(connections_of(cluster.process))
        process.terminate()
        assert process.wait(120) == 143 and not summary(run)["restarts"]
    check_every_step_is_stored_once_and_in_order(run)


@pytest.mark.slow
def test_a_run_keeps_to_the_cores_that_another_job_leaves(tmp_path, launch):
    def release():
        assert tenant.stdout.readline() == "holding\n"
        print(file=tenant.stdin, flush=True)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        started(tmp_path, "--num-cpus=6") as cluster,
        subprocess.Popen(
            [sys.executable, "-c", TENANT, cluster.address], env=cluster.environment, **pipes
        ) as tenant,
    ):
        tenant.stdout.buffer.peek()
        options = ["--address", cluster.address, "--num-actors", 3, "--run-dir", run := tmp_path / "run"]
        process = launch("--env", toy("Named"), *options, "--checkpoint.seconds", 1, env=cluster.environment)
        while "no free core" not in process.stdout.readline():
            assert process.poll() is None
        release()
        wait_for(lambda: summary(run).get("training_steps"), process)
        assert len(nodes_of(cluster, "SelfPlay")) == 1
        release()
        wait_for(lambda: "actor_2/return" in set().union(*metrics(run)), process)
        process.terminate()
        assert process.wait(120) == 143 and not summary(run)["restarts"]
    check_every_step_is_stored_once_and_in_order(run)
