"""The cluster files against Ray's own schema and scheduler. Nothing here uses a network."""

import json
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.utils import ResourceRequestUtil

from cmbforge.platform.runtime import resources
from cmbforge.platform.runtime.cores import require_workers
from cmbforge.platform.runtime.resources import NodeKind
from cmbforge.platform.runtime.teams import plan_team
from cmbforge.simulations.errors import InputError

from namespaces import CHECKOUT

FILES = ["cluster.yaml", "docs/clusters/lab.yaml"]


def read(name):
    return yaml.safe_load((CHECKOUT / name).read_text())


@pytest.mark.parametrize("name", FILES)
def test_a_file_passes_rays_schema_and_overrides_its_unsafe_defaults(name, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    settings = prepare_config(read(name))
    validate_config(settings)

    assert settings["auth_mode"] == "token"
    assert "security_group" not in settings["provider"]  # Ray's own admits ssh alone
    assert "0.0.0.0" not in json.dumps(settings)
    for kind in ("head", "worker"):
        commands = " ".join(settings[f"{kind}_setup_commands"])
        assert "--constraint constraints.txt" in commands
        assert "ray-wheels" not in commands


@pytest.mark.parametrize("name", FILES)
def test_nodes_get_all_that_installing_needs(name):
    sources = {CHECKOUT / source for source in read(name)["file_mounts"].values()}
    linked = {path.resolve() for path in (CHECKOUT / "src/cmbforge").iterdir() if path.is_symlink()}
    files = ["src", "pyproject.toml", "constraints.txt", "README.md", "LICENSE"]
    assert sources == linked | {CHECKOUT / file for file in files}


def test_every_node_has_a_profile_that_the_template_makes():
    parts = read("docs/clusters/aws-roles.yaml")["Resources"].values()
    made = {part["Properties"].get("InstanceProfileName") for part in parts} - {None}
    kinds = read("cluster.yaml")["available_node_types"].values()
    assert {kind["node_config"]["IamInstanceProfile"]["Name"] for kind in kinds} == made


@pytest.fixture
def on_the_head(tmp_path, monkeypatch):
    """As `ray up cluster.yaml` leaves it: the only node, with no CPUs for tasks."""
    (tmp_path / resources.LAUNCHER_FILE).write_text(
        json.dumps(prepare_config(read("cluster.yaml")))
    )
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setattr(resources, "live_nodes", lambda: [NodeKind(0, 0)])
    monkeypatch.setattr(resources, "is_private", lambda: False)


def nodes_started_for(demands):
    config = AutoscalingConfig(read("cluster.yaml"), skip_content_hash=True)
    request = SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs=config.get_node_type_configs(),
        max_num_nodes=config.get_max_num_nodes(),
        resource_requests=ResourceRequestUtil.group_by_count(
            [ResourceRequestUtil.make(demand) for demand in demands]
        ),
    )
    launches = ResourceDemandScheduler().schedule(request).to_launch
    return {launch.instance_type: launch.count for launch in launches}


@pytest.mark.usefixtures("on_the_head")
class TestAutoscaling:
    def test_simulation_starts_only_cpu_nodes_however_much_there_is(self):
        task = {"CPU": 1} | resources.task_resources()
        assert nodes_started_for([task] * 20) == {"simulation": 2}
        assert nodes_started_for([task] * 600) == {"simulation": 16}

    @pytest.mark.parametrize(("workers", "nodes"), [(None, 1), (8, 2), (256, 2)])
    def test_training_starts_gpu_nodes(self, workers, nodes):
        team = plan_team(workers, resources.live_nodes(), resources.possible_nodes())
        assert nodes_started_for([team.resources] * team.workers) == {"training": nodes}

    def test_only_workers_that_can_never_come_are_refused(self):
        cores = resources.core_count(resources.possible_nodes())
        require_workers(256, cores)
        with pytest.raises(InputError, match="can supply 352"):
            require_workers(353, cores)

    def test_a_private_ray_there_counts_on_no_other_node(self, monkeypatch):
        monkeypatch.setattr(resources, "is_private", lambda: True)
        assert (resources.possible_nodes(), resources.task_resources()) == ([NodeKind(0, 0)], {})
