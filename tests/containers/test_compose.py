"""deploy/compose.yaml, as Compose itself reads it, with each service's command run for real."""

import json
import os
import subprocess

import pytest

from containers.runtime import PROGRAMS, ROOT, check_that_a_hang_is_freed, get, output_of
from support.waiting import wait_for
from support.webhook import Webhook

SECRETS = {"REDIS_PASSWORD": "7c" * 24, "SESSION_WATCHDOG_HTTP_TOKEN": "e1" * 24}
# With no variables from a developer's own deploy/.env.
CONFIG = [PROGRAMS / "docker-compose", "--env-file", os.devnull, "--file"]
CONFIG += [ROOT / "deploy" / "compose.yaml", "config", "--format=json"]


def services(env):
    return json.loads(output_of(*CONFIG, env=env))["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_it_does_not_start_without_its_secrets(missing):
    env = {name: value for name, value in SECRETS.items() if name != missing}
    refused = subprocess.run(CONFIG, env=env, capture_output=True, text=True)
    assert refused.returncode != 0
    assert missing in refused.stderr and "Set it in deploy/.env" in refused.stderr


def test_it_publishes_only_on_loopback_and_notifies_only_with_a_target():
    found = services(SECRETS)
    assert {port["host_ip"] for each in found.values() for port in each["ports"]} == {"127.0.0.1"}
    assert found["watchdog"]["command"] == ["serve"]
    assert found["watchdog"]["build"] == {"context": str(ROOT), "dockerfile": "deploy/Dockerfile"}


def test_its_two_services_free_a_hang_and_notify(containers, images):
    with Webhook() as hook:
        found = services(SECRETS | {"SESSION_WATCHDOG_NOTIFY_URLS": hook.url})

        def start(name, image, user):
            service = found[name]
            command = image.command(arguments=service["command"])
            volumes = {each["target"]: {} for each in service["volumes"]}
            return containers.start(image, command, service["environment"], user, volumes, found)

        redis = start("redis", images.base, "999:999")
        _, *check = found["redis"]["healthcheck"]["test"]
        wait_for(lambda: redis.execute(*check).returncode == 0, lambda: redis.log)
        assert redis.execute("env", "-u", "REDISCLI_AUTH", *check).returncode == 1
        daemon = start("watchdog", images.daemon, images.daemon.config["User"])
        wait_for(lambda: get("http://127.0.0.1:7379/healthz")[0] == 200, lambda: daemon.log, 90)

        url = f"redis://:{SECRETS['REDIS_PASSWORD']}@127.0.0.1:6379"
        check_that_a_hang_is_freed(containers, url, ())
        assert "http://127.0.0.1:7379/#/incidents/" in hook.wait("agent.py:6")["message"]
        incidents = "http://127.0.0.1:7379/api/incidents"
        assert get(incidents)[0] == 401
        assert "ticket-42" in get(incidents, SECRETS["SESSION_WATCHDOG_HTTP_TOKEN"])[1]
        assert (daemon.terminate(), redis.terminate()) == (0, 0)
