"""`silence`, and what the other commands show of it."""

import json

from click.testing import CliRunner

from session_watchdog.cli import main
from session_watchdog.domain.silences import Matchers
from session_watchdog.notify.text import inert
from support.world import World
from support.world_agents import report, run


def test_add_list_show_and_remove(shared_redis, namespace, tmp_path):
    def cli(*arguments, status=0):
        flags = "--redis", shared_redis.url, "--namespace", namespace, "--snapshot-dir", tmp_path
        result = CliRunner().invoke(main, [*arguments, *map(str, flags)])
        assert result.exit_code == status, result.output
        return result.output

    said = cli("silence", "add", "--service", "we*", "--for", "2h", "--comment", "known\x1b[2J")
    (listed,) = json.loads(cli("silence", "list", "--json"))
    id = listed["silenceId"]
    assert said.startswith(f"Silence {id} mutes service 'we*' for 2h00m, until {listed['endsAt']}")
    assert 7_000_000 < listed["leftMs"] <= 7_200_000
    assert "known\\x1b[2J" in cli("silence", "list")

    with shared_redis.client() as client, World(client, namespace, tmp_path) as world:
        world.holder().beat(run(), report("aborted", "i1"))
        world.watched(0.1)
        client.hdel(world.keys.meta, "leader")
        assert cli("silence", "remove", id) == f"Silence {id} has ended.\n"
        assert "1 incident: 1 aborted; 1 silenced" in cli("incidents")
        assert f"(silence {id}): known\\x1b[2J" in cli("show", "i1")

    assert cli("silence", "list").startswith("No silences")
    assert "silence list" in cli("silence", "remove", id, status=1)
    service, place = "@acme/bot", "agent.py:9 in <module>"
    copied = "--service", inert(service, 60), "--place", inert(place, 60)
    added = Matchers.parse(json.loads(cli("silence", "add", "--json", *copied)))
    assert added.match(service, "no_progress", f"/app/{place}", {})
    assert "every hang" in cli("silence", "add", status=2)
    assert '"no_progress"?' in cli("silence", "add", "--reason", "no-progress", status=2)
