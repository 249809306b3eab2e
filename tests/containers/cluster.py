"""A real Kubernetes API server with no nodes, and a kubelet's part for the pods that it holds."""

import json
import os
import re
import ssl
from contextlib import ExitStack

import httpx

from containers.runtime import CHART, PROGRAMS, get, output_of
from support.servers import Process, free_port
from support.waiting import wait_for

_MONITORING = "monitoring.coreos.com"
_GROUPS = {
    "deployments": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "servicemonitors": f"apis/{_MONITORING}/v1",
    "prometheusrules": f"apis/{_MONITORING}/v1",
}


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._url, self._token = f"https://127.0.0.1:{free_port()}", os.urandom(16).hex()
        self._certificate = folder / "certificates" / "apiserver.crt"

    def start(self):
        folder, etcd = self._folder, f"http://127.0.0.1:{free_port()}"
        self._spawn(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
        )
        (folder / "tokens").write_text(f"{self._token},admin,1,system:masters\n")
        output_of("openssl", "genrsa", "-out", folder / "key", "2048")
        server = self._spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--cert-dir={self._certificate.parent}",
            f"--secure-port={self._url.rpartition(':')[2]}",
            f"--token-auth-file={folder / 'tokens'}",
            f"--service-account-key-file={folder / 'key'}",
            f"--service-account-signing-key-file={folder / 'key'}",
            f"--service-account-issuer={self._url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
        )
        wait_for(lambda: "Serving securely" in server.log, lambda: server.log, 180)
        self._client = self.enter_context(
            httpx.Client(
                base_url=self._url,
                headers={"Authorization": f"Bearer {self._token}"},
                verify=ssl.create_default_context(cafile=self._certificate),
                timeout=60,
                trust_env=False,
            )
        )
        wait_for(lambda: self._client.get("/readyz").is_success, lambda: server.log, 180)
        for kind in ("ServiceMonitor", "PrometheusRule"):
            self._define(kind)
        return self

    def _spawn(self, name, *flags):
        return self.enter_context(Process(self._folder, name)).spawn([PROGRAMS / name, *flags])

    def _define(self, kind):
        """Stands in for the Prometheus Operator's definition, and checks no field."""
        plural = f"{kind.lower()}s"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        specification = {
            "group": _MONITORING,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        }
        self.create(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            {"metadata": {"name": f"{plural}.{_MONITORING}"}, "spec": specification},
        )
        wait_for(lambda: self._client.get(f"/{_GROUPS[plural]}/{plural}").is_success)

    def create(self, path, document, **parameters):
        reply = self._client.post(path, json=document, params=parameters)
        assert reply.is_success, reply.text

    def add_namespace(self, name):
        """It admits only pods that meet the strictest Pod Security Standard."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        account = {"metadata": {"name": "default"}}
        self.create(f"/api/v1/namespaces/{name}/serviceaccounts", account)

    def list(self, namespace, plural, **parameters):
        path = f"/{_GROUPS.get(plural, 'api/v1')}/namespaces/{namespace}/{plural}"
        return self._client.get(path, params=parameters).raise_for_status().json()["items"]

    def install(self, namespace, release, values):
        (file := self._folder / "values.json").write_text(json.dumps(values))
        return output_of(
            *(PROGRAMS / "helm", "upgrade", "--install", release, CHART, "--values", file),
            *("--namespace", namespace, "--kube-apiserver", self._url),
            *("--kube-token", self._token, "--kube-ca-file", self._certificate),
            env={"HOME": str(self._folder)},
        )


class Pod:
    """Runs a workload's one container as the API server holds it. `secrets` has every Secret."""

    def __init__(self, containers, image, workload, secrets, config_maps, hosts, port=None):
        pod = workload["spec"]["template"]["spec"]
        (self._spec,) = pod["containers"]
        self._port = port or self._spec["ports"][0]["containerPort"]
        env = {}
        for each in self._spec["env"]:
            if source := each.get("valueFrom", {}).get("secretKeyRef"):
                if source["key"] in secrets[source["name"]] or not source.get("optional"):
                    env[each["name"]] = secrets[source["name"]][source["key"]]
            else:
                env[each["name"]] = _expanded(each.get("value", ""), env)
        if port:
            env["SESSION_WATCHDOG_HTTP"] = f"0.0.0.0:{port}"
        files = {
            each["name"]: config_maps[each["configMap"]["name"]]
            for each in pod.get("volumes", ())
            if "configMap" in each
        }
        volumes = {it["mountPath"]: files.get(it["name"], {}) for it in self._spec["volumeMounts"]}
        command = image.command(self._spec.get("command"), self._spec["args"])
        user = "{runAsUser}:{runAsGroup}".format(**pod["securityContext"])
        command = [_expanded(each, env) for each in command]
        self.container = containers.start(image, command, env, user, volumes, hosts)

    def passes(self, name):
        probe = self._spec[f"{name}Probe"]
        if "exec" in probe:
            return self.container.execute(*probe["exec"]["command"]).returncode == 0
        return self.get(probe["httpGet"]["path"])[0] == 200

    def wait_until_ready(self):
        wait_for(lambda: self.passes("readiness"), lambda: self.container.log, 90)
        return self

    def get(self, path, *more):
        return get(f"http://127.0.0.1:{self._port}{path}", *more)


def _expanded(text, env):
    return re.sub(r"\$\((\w+)\)", lambda found: env.get(found[1], found[0]), text)
