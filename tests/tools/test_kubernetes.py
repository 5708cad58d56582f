"""The chart is linted and rendered, and the daemon is given what it renders. No cluster is used."""

import json

import pytest
import yaml

from tools.cache import conda_package
from tools.cluster import BIN, ROOT, CommandError, run

KUBERNETES = ROOT / "deploy" / "kubernetes"


@pytest.fixture
def helm(work):
    program = conda_package("kubernetes-helm=4.2.0") / "bin" / "helm"

    def run_helm(*words, **values):
        (work / "values.json").write_text(json.dumps(values))
        chart = [KUBERNETES / "chart", "--values", work / "values.json"]
        return run(["env", "-i", f"HOME={work}", program, *words, *chart])

    return run_helm


@pytest.mark.parametrize(
    ("rdma", "is_privileged", "limits"),
    [
        ({}, False, None),
        ({"enabled": True}, True, None),
        ({"enabled": True, "resourceName": "rdma/hca"}, False, {"rdma/hca": 1}),
    ],
)
def test_the_chart_renders_a_pod_that_the_daemon_can_run_in(
    helm, work, rdma, is_privileged, limits
):
    settings = {"data_dirs": ["/mnt/a", '/mnt/odd: "name"'], "limits": {"outputs": 20_000_000}}
    values = {"image": "shuffled:test", "rdma": rdma, "secretName": "keys", "settings": settings}
    helm("lint", "--strict", **values)
    rendered = {item["kind"]: item for item in yaml.safe_load_all(helm("template", **values))}
    pod = rendered["DaemonSet"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert (pod["hostNetwork"], pod["hostPID"]) == (True, True)
    assert container["securityContext"].get("privileged", False) == is_privileged
    assert container["resources"].get("limits") == limits
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert mounts.keys() == {volume["name"] for volume in pod["volumes"]}

    (work / "shuffled.json").write_text(rendered["ConfigMap"]["data"]["shuffled.json"])
    flags = [
        flag.replace(mounts["settings"], str(work)).replace("$(NODE_IP)", "127.0.0.1")
        for flag in container["args"]
    ]
    in_effect = json.loads(run([BIN / "shuffled", "--check-config", *flags]))
    assert in_effect["listen"] == "127.0.0.1:7733"
    assert in_effect["devices"]["nvml_library"] == ""
    assert in_effect["data_dirs"] == settings["data_dirs"]
    assert set(settings["data_dirs"]) < set(mounts.values())

    client = yaml.safe_load((KUBERNETES / "spark-pod-template.yaml").read_text())["spec"]
    assert client["volumes"][0]["hostPath"]["path"] == mounts["sockets"]


def render_pod(helm, **values):
    helm("lint", "--strict", image="shuffled:test", **values)
    rendered = yaml.safe_load_all(helm("template", image="shuffled:test", **values))
    pod = next(item for item in rendered if item["kind"] == "DaemonSet")["spec"]["template"]
    return pod["metadata"]["annotations"], pod["spec"]["containers"][0]


def test_without_http_the_readiness_probe_fails_while_the_node_drains(helm, daemon, refused):
    annotations, container = render_pod(helm)
    assert not [name for name in annotations if "prometheus" in name]
    assert not [flag for flag in container["args"] if "--http" in flag]
    assert "ports" not in container
    program, *words = container["readinessProbe"]["exec"]["command"]
    assert program == "shuffle-ctl"
    daemon.ctl(*words)
    daemon.ctl("drain")
    assert "drain" in refused(daemon.command(*words))


@pytest.mark.parametrize(("node", "address"), [("127.0.0.1", "127.0.0.1"), ("::1", "[::1]")])
def test_an_http_port_is_served_scraped_and_probed(helm, node, address):
    annotations, container = render_pod(helm, httpPort=7800)
    assert annotations["prometheus.io/scrape"] == "true"
    assert annotations["prometheus.io/port"] == "7800"
    assert container["ports"] == [{"name": "http", "containerPort": 7800}]
    assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "http"}
    (flag,) = [flag.replace("$(NODE_IP)", node) for flag in container["args"] if "--http" in flag]
    in_effect = json.loads(run([BIN / "shuffled", "--check-config", flag]))
    assert in_effect["http"] == f"{address}:7800"


def test_the_chart_asks_for_an_image(helm):
    with pytest.raises(CommandError, match="set `image`"):
        helm("template")
