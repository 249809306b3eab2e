"""The Helm chart: installed into a real API server, and with its pods' containers run for real."""

import json
import os
import subprocess
import tomllib

import pytest
import yaml

from containers.cluster import Cluster, Pod
from containers.runtime import CHART, PROGRAMS, ROOT, check_that_a_hang_is_freed, output_of
from support.servers import Broker, RedisServer
from support.waiting import wait_for
from support.webhook import Webhook

pytestmark = pytest.mark.timeout(900)

IMAGE = {"image": {"repository": "example.test/session-watchdog"}}
EVERYTHING = IMAGE | {
    "replicas": 3,
    "observe": True,
    "notify": {"enabled": True, "dashboardUrl": "https://watchdog.example.test"},
    "mqtt": {"enabled": True},
    "monitoring": {"enabled": True, "labels": {"release": "prometheus"}},
    "grafanaDashboard": {"enabled": True},
    "redis": {"persistence": {"enabled": False}},
    "imagePullSecrets": [{"name": "registry"}],
    "extraArgs": ["--group-wait", "1"],
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "extraVolumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
    "extraVolumeMounts": [{"name": "tls", "mountPath": "/tls"}],
    "podAnnotations": {"team": "a: b"},
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
}
TOKEN, READ_TOKEN, PASSWORD = "e1" * 24, "d2" * 24, "7c" * 24


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start()


@pytest.fixture
def space(cluster):
    cluster.add_namespace(name := f"test-{os.urandom(4).hex()}")
    return name


def test_it_passes_helm_s_lint_and_has_the_package_s_version():
    output_of(PROGRAMS / "helm", "lint", "--strict", CHART, "--set", "image.repository=name")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("replicas=2", "Set image.repository"),
        ("notify.enable=true", "enable"),
        ("secrets.httpToken=hunter2", "httpToken"),
        ("service.port=0", "port"),
    ],
)
def test_wrong_values_are_refused_by_name(setting, problem):
    command = [PROGRAMS / "helm", "template", CHART, "--set", setting]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode != 0
    assert problem in refused.stderr


@pytest.mark.parametrize(
    ("release", "values"), [("session-watchdog", IMAGE), ("a" * 53, EVERYTHING)], ids=["few", "all"]
)
def test_its_pods_are_admitted_as_restricted_and_each_service_selects_its_own(
    cluster, space, release, values
):
    cluster.install(space, release, values)
    workloads = cluster.list(space, "deployments") + cluster.list(space, "statefulsets")
    for workload in workloads:
        pod, name = workload["spec"]["template"], workload["metadata"]["name"]
        # As the StatefulSet's controller would label it, and give it its claim.
        pod["metadata"]["labels"]["controller-revision-hash"] = f"{name}-0123456789"
        for claim in workload["spec"].get("volumeClaimTemplates", ()):
            volume = {"persistentVolumeClaim": {"claimName": name}}
            pod["spec"]["volumes"] = [{"name": claim["metadata"]["name"], **volume}]
        pod["metadata"]["name"] = name
        cluster.create(f"/api/v1/namespaces/{space}/pods", pod)
    services = cluster.list(space, "services")
    assert len(services) == len(workloads) == 2
    for service in services:
        (pod,) = cluster.list(space, "pods", labelSelector=selector(service["spec"]["selector"]))
        assert pod["metadata"]["name"] == service["metadata"]["name"]
        (port,) = pod["spec"]["containers"][0]["ports"]
        assert service["spec"]["ports"][0]["targetPort"] == port["name"]
    assert len(cluster.list(space, "poddisruptionbudgets")) == 1
    assert {each["type"] for each in cluster.list(space, "secrets")} == {"helm.sh/release.v1"}


def selector(labels):
    return ",".join(f"{name}={value}" for name, value in labels.items())


def test_it_ships_the_repository_s_own_rules_and_dashboard(cluster, space):
    cluster.install(space, "watchdog", EVERYTHING)
    (rules,), (monitor,) = (cluster.list(space, n) for n in ("prometheusrules", "servicemonitors"))
    assert rules["spec"] == yaml.safe_load((ROOT / "prometheus" / "rules.yml").read_text())
    assert {each["metadata"]["labels"]["release"] for each in (rules, monitor)} == {"prometheus"}
    wanted = selector(monitor["spec"]["selector"]["matchLabels"])
    (service,) = cluster.list(space, "services", labelSelector=wanted)
    (endpoint,) = monitor["spec"]["endpoints"]
    assert (endpoint["port"], endpoint["honorLabels"]) == (
        service["spec"]["ports"][0]["name"],
        True,
    )
    (dashboard,) = cluster.list(space, "configmaps", labelSelector="grafana_dashboard=1")
    assert [*dashboard["data"].values()] == [(ROOT / "deploy/grafana-dashboard.json").read_text()]


def test_new_settings_replace_the_daemons_and_leave_redis_running(cluster, space):
    for settings in ("", "[policy]\nobserve = true\n"):
        cluster.install(space, "watchdog", IMAGE | {"settings": settings})
    (daemon,), (redis,) = (cluster.list(space, each) for each in ("deployments", "statefulsets"))
    assert (daemon["metadata"]["generation"], redis["metadata"]["generation"]) == (2, 1)


@pytest.fixture
def start_pod(cluster, space, containers, images):
    def start(plural, secrets, port=None):
        (workload,) = cluster.list(space, plural)
        image = images.daemon if plural == "deployments" else images.base
        files = {
            each["metadata"]["name"]: each["data"] for each in cluster.list(space, "configmaps")
        }
        hosts = [each["metadata"]["name"] for each in cluster.list(space, "services")]
        return Pod(containers, image, workload, secrets, files, hosts, port).wait_until_ready()

    return start


def test_with_the_bundled_redis_a_standby_takes_over_and_notifies(
    cluster, space, containers, start_pod
):
    values = {"notify": {"enabled": True}, "settings": '[notify]\ngroup_wait = "100ms"\n'}
    cluster.install(space, "session-watchdog", IMAGE | values)
    with Webhook() as hook:
        keys = {"http-token": TOKEN, "http-read-token": READ_TOKEN, "redis-password": PASSWORD}
        secrets = {"session-watchdog": keys | {"notify-urls": f"{hook.url}\n"}}
        redis, leader = start_pod("statefulsets", secrets), start_pod("deployments", secrets)
        # The pods share one address here, so the second needs another port.
        standby = start_pod("deployments", secrets, port=7380)
        assert json.loads(standby.get("/healthz")[1])["namespaces"] == {"default": "standby"}
        assert leader.passes("startup") and standby.passes("liveness")
        assert leader.container.terminate() == 0

        host = "session-watchdog-redis"
        check_that_a_hang_is_freed(containers, f"redis://:{PASSWORD}@{host}:6379", [host])
        hook.wait("agent.py:6")
    assert "ticket-42" in standby.get("/api/incidents", READ_TOKEN)[1]
    assert standby.get("/api/sessions/ticket-42/abort", READ_TOKEN, "POST")[0] == 403

    assert redis.container.terminate() == 0
    wait_for(lambda: not standby.passes("readiness"))
    assert standby.passes("liveness")
    standby.container.send("STOP")
    assert not standby.passes("liveness")


def test_with_an_existing_redis_and_a_broker_it_bundles_nothing(
    cluster, space, containers, start_pod, tmp_path
):
    values = {"redis": {"bundled": False}, "mqtt": {"enabled": True}}
    values["secrets"] = {"redisUrl": {"name": "shared-redis", "key": "url"}}
    cluster.install(space, "session-watchdog", IMAGE | values)
    assert cluster.list(space, "statefulsets") == []
    with RedisServer(tmp_path / "redis").start() as redis, Broker(tmp_path / "b").start() as broker:
        secrets = {
            "session-watchdog": {"http-token": TOKEN, "mqtt-url": broker.url},
            "shared-redis": {"url": redis.url},
        }
        daemon = start_pod("deployments", secrets)
        check_that_a_hang_is_freed(containers, redis.url, ())
        wait_for(lambda: 'broker_up{namespace="default"} 1' in daemon.get("/metrics")[1])
