"""The installed command on a laptop, and on two hosts that `ray up` has set up, with faults."""

import json
import re
import shlex
import signal
from ipaddress import ip_address

import numpy as np
import pytest
from safetensors.numpy import load_file

from cmbforge.platform.folders.whole_files import PARTIAL

from lab import CHUNKS, EXPERIMENT, STEPS, Hurdles
from namespaces import ADDRESSES, SHARED, SMALL_DISK

pytestmark = pytest.mark.slow


@pytest.fixture
def whole_store(undisturbed, files_of):
    return files_of(undisturbed / "data.zarr")


def test_a_local_run_with_two_workers_stays_on_loopback(undisturbed, laptop):
    calls = (laptop.tmp / "trace").read_text()
    uses = re.findall(r'(\w+)\(\d+, .*?_port=htons\((\d+)\).*?(?:addr\(|INET6, )"(.*?)"', calls)

    assert len(uses) == calls.count("_port=htons")
    assert {"bind", "connect"} <= {call for call, _, _ in uses}
    assert [use for use in uses if not is_loopback(use[2])] == []
    assert "53" not in {port for _, port, _ in uses}  # a name server on loopback would pass it on
    assert "8265" not in {port for _, port, _ in uses}  # the dashboard of some other Ray


def is_loopback(host):
    return ip_address(host.removeprefix("::ffff:")).is_loopback


def test_a_folder_that_one_node_does_not_see_is_refused(lab, site):
    hurdles = Hurdles(site.shared / "control")
    output = lab.cmbforge("simulate experiment.yaml --out /tmp/own").finish(1)
    assert output.startswith(f"Error: The node {ADDRESSES['worker']} does not see /tmp/own")
    assert not hurdles.passed("sky")


class TestOneRunOnS3:
    """It meets two faults while it trains, and ends as the undisturbed run did."""

    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lab, bucket, site, undisturbed):
        hurdles, story = Hurdles(site.shared / "control"), {}
        command = f"run experiment.yaml --out {bucket}/run --workers 2"
        hurdles.hold("sky_on_head", "sky_on_worker", "step_20_rank_0")
        job = lab.cmbforge(command)
        for host in lab.hosts:
            hurdles.wait_at(f"sky_on_{host}", job)
        story["second command"] = lab.laptop.start(
            f"cmbforge simulate experiment.yaml --out {bucket}/run/data.zarr"
        ).finish(1)
        hurdles.release("sky_on_head", "sky_on_worker")
        hurdles.wait_at("step_20_rank_0", job)
        job.send_signal(signal.SIGKILL)
        job.finish(-signal.SIGKILL)
        story["steps until the driver died"] = len(hurdles.passed("rank_0"))

        hurdles.hold("step_5_rank_0")
        job = lab.ray_exec(f"cmbforge {command} --address auto")
        lab.kill(*hurdles.wait_at("step_5_rank_0", job))
        story["output"] = job.finish()
        story["places"] = {host: hurdles.passed("_", host) for host in lab.hosts}
        story["steps"] = hurdles.passed("rank_0")
        fetch = f"import s3fs; s3fs.S3FileSystem().get('{bucket}/run', '{SHARED}/fetched', True)"
        lab.laptop.run(f"python -c {shlex.quote(fetch)}")
        return story

    def test_both_hosts_simulate_and_train(self, story):
        for places in story["places"].values():
            assert {place.partition("_")[0] for place in places} == {"sky", "step"}

    def test_a_second_command_is_refused(self, story):
        assert story["second command"].startswith("Error: Another command is writing to s3://")

    def test_a_killed_driver_and_a_killed_worker_each_cost_only_the_step_under_way(self, story):
        assert story["steps until the driver died"] == 20
        assert story["output"].count("A training worker was lost") == 1
        assert "Traceback" not in story["output"]
        assert len(story["steps"]) == STEPS + 2

    def test_it_ends_as_the_undisturbed_run(self, story, site, undisturbed, whole_store, files_of):
        fetched = site.shared / "fetched"
        assert files_of(fetched).keys() == files_of(undisturbed).keys()
        assert files_of(fetched / "data.zarr") == whole_store
        ours, theirs = (
            load_file(run / "model/weights.safetensors") for run in (fetched, undisturbed)
        )
        for name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)

    def test_predict_reads_the_model_there(self, story, laptop, bucket, undisturbed):
        from cmbforge.platform.files.map_options import MapOptions
        from cmbforge.platform.predict import predict
        from cmbforge.platform.store import open_store

        file = laptop.home / "map.npy"
        np.save(file, open_store(undisturbed / "data.zarr").split("test").read(0).maps[:1])
        network = EXPERIMENT["model"]["name"]
        options = f"--unit uK --ordering nested --allow {network} --json"
        output = laptop.run(f"cmbforge predict {bucket}/run map.npy {options}")
        (remote,) = json.loads(output.splitlines()[-1])
        (local,) = predict(undisturbed, file, MapOptions("uK", "nested"), allow=[network])
        for key in ("mean", "sigma"):
            expected = local.parameters["ell_p"][key]
            assert remote["parameters"]["ell_p"][key] == pytest.approx(expected, rel=1e-3)


def test_a_bucket_without_credentials_gets_one_sentence(laptop, bucket):
    command = f"env AWS_ACCESS_KEY_ID= cmbforge simulate experiment.yaml --out {bucket}/denied"
    assert re.fullmatch(r"Error: The bucket .*credentials.*\n", laptop.start(command).finish(1))


class TestOneStoreWithFourFaults:
    """These come last, as they end a host."""

    @pytest.fixture(scope="class")
    @classmethod
    def story(cls, lab, site, undisturbed):
        hurdles, story = Hurdles(site.shared / "control"), {}
        command = f"simulate experiment.yaml --out {SMALL_DISK}/store"
        hurdles.hold("sky_1024", "sky_3072", "sky_5120")
        job = lab.cmbforge(f"{command} --workers 1")
        lab.kill(*hurdles.wait_at("sky_1024", job))
        hurdles.wait_at("sky_3072", job)
        job.send_signal(signal.SIGKILL)
        job.finish(-signal.SIGKILL)
        story["first command"] = hurdles.take_log()

        job = lab.cmbforge(f"{command} --workers 1")
        hurdles.wait_at("sky_5120", job)
        with pytest.raises(OSError, match="No space left"):
            (site.small_disk / "ballast").write_bytes(bytes(2**25))
        hurdles.release("sky_5120")
        story["full disk"] = job.finish(1)
        story["second command"] = hurdles.take_log()
        (site.small_disk / "ballast").unlink()

        hurdles.hold("sky_on_head", "sky_on_worker")
        job = lab.cmbforge(command)
        for host in lab.hosts:
            hurdles.wait_at(f"sky_on_{host}", job)
        (site.small_disk / f"store/train/.half-a-chunk{PARTIAL}").touch()
        lab.worker.stop()
        hurdles.release("sky_on_head")
        job.finish()
        story["third command"] = {host: hurdles.passed("sky", host) for host in lab.hosts}
        return story

    def test_a_killed_workers_chunk_is_made_again(self, story):
        assert story["first command"] == dict.fromkeys(CHUNKS[:4], 1) | {"sky_1024": 2}

    def test_a_killed_driver_loses_only_the_chunk_under_way(self, story):
        assert story["second command"] == dict.fromkeys(CHUNKS[3:6], 1)

    def test_a_full_disk_gets_one_sentence(self, story):
        errors = re.sub(r"(?m)^Simulating maps: .*\n", "", story["full disk"])
        assert re.fullmatch(r"Error: There is no room to write \S*/maps/c/5/0/0 .*\n", errors)

    def test_a_killed_nodes_chunk_goes_to_the_other(self, story):
        assert len(story["third command"]["worker"]) == 1
        assert sorted(story["third command"]["head"]) == CHUNKS[5:]

    def test_the_store_is_the_undisturbed_one_bit_for_bit(self, story, site, whole_store, files_of):
        assert files_of(site.small_disk / "store") == whole_store
