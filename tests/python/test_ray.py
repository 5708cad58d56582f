"""The hook is made by Ray's own loader. No cluster is started: it would query cloud metadata."""

import pytest
from ray.util.spark import cluster_init
from ray.util.spark.start_hook_base import RayOnSparkStartHook

import shuffled_client


@pytest.fixture
def load(monkeypatch):
    def load_hook(socket):
        monkeypatch.setenv("SHUFFLED_SOCKET", str(socket))
        monkeypatch.setenv("RAY_ON_SPARK_START_HOOK", "shuffled_ray.StartHook")
        return cluster_init._create_hook_entry(is_global=False)

    return load_hook


def test_the_directory_and_the_interface_are_the_daemons(start, work, load, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "chosen0")
    hook = load(start("--set", f"scratch_dir={work}/fast").socket)
    assert isinstance(hook, RayOnSparkStartHook)
    assert hook.get_default_temp_root_dir() == f"{work}/fast"
    assert hook.custom_environment_variables() == {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "chosen0",
        "TP_SOCKET_IFNAME": "lo",
    }


def test_a_users_own_daemon_with_no_network_names_no_interface(start, load):
    daemon = start(listen=None)
    hook = load(daemon.socket)
    assert hook.get_default_temp_root_dir() == str(daemon.data / "scratch")
    assert hook.custom_environment_variables() == {}


def test_a_missing_daemon_is_an_error_and_not_a_guess(work, load):
    with pytest.raises(shuffled_client.UnavailableError, match="is shuffled running"):
        load(work / "none")
