"""What each role needs of its Redis user, and which of that a user lacks."""

from dataclasses import dataclass
from typing import NamedTuple

from redis.exceptions import NoPermissionError, ResponseError

from agents_sdk.wire import encode
from agents_sdk.wire.scripts import Script
from session_watchdog.store.client import Namespace

_RIGHTS = Script(__package__, "rights.lua")
_KEY = "KEY"
# Redis counts a command's arguments before it looks at the user's rights. These have the right
# count, and change nothing, but for the last three.
_CALLS = {
    "blpop": "KEY x", "del": "KEY", "eval": "x x", "evalsha": "x x", "exists": "KEY",
    "expire": "KEY x", "hdel": "KEY x", "hexists": "KEY x", "hget": "KEY x", "hgetall": "KEY",
    "hincrby": "KEY x x", "hkeys": "KEY", "hlen": "KEY", "hmget": "KEY x", "hrandfield": "KEY",
    "hscan": "KEY x", "hset": "KEY x x x", "hstrlen": "KEY x", "info": "server", "llen": "KEY",
    "lpop": "KEY", "lpos": "KEY x", "lrange": "KEY x x", "lrem": "KEY x x", "rename": "KEY KEY",
    "spop": "KEY", "srandmember": "KEY", "srem": "KEY x", "time": "", "type": "KEY",
    "unlink": "KEY", "xadd": "KEY x x x", "xdel": "KEY x", "xlen": "KEY", "xrange": "KEY x x",
    "xrevrange": "KEY x x", "xtrim": "KEY x x", "zadd": "KEY x x", "zcard": "KEY",
    "zpopmin": "KEY", "zrandmember": "KEY", "zrange": "KEY x x", "zrangebylex": "KEY x x",
    "zrangebyscore": "KEY x x", "zrem": "KEY x", "zremrangebyrank": "KEY x x",
    "zremrangebyscore": "KEY x x", "zrevrangebyscore": "KEY x x", "zscan": "KEY x",
    "zscore": "KEY x", "hsetnx": "KEY x x", "rpush": "KEY x", "sadd": "KEY x",
}  # fmt: skip


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Role(NamedTuple):
    name: str
    commands: frozenset[str]
    keys: frozenset[str]
    """After the namespace's prefix. `x` stands for any id."""


AGENT = Role(
    "an agent",
    _words("""
        eval evalsha blpop exists hdel hexists hget hgetall hincrby hkeys hlen hmget hrandfield hset
        hsetnx hstrlen llen lpop rpush sadd srem time type unlink xadd xlen xrange xtrim zadd zcard
        zrange zrangebyscore zrem zremrangebyrank zscore
    """),
    _words("""
        meta holder:x runs:x leases:x inbox:x bell:x open:x sessions waits ended reports snapshots
        snapshot-order heard silence due histograms histogram:x wake request:x requests-pending
        requests-due requests-settled
    """),
)
_ALL_KEYS = AGENT.keys | _words("""
    noticed warned events refused incident:x incidents closed held-back exports export-order
    set-aside broken:x alert-silences notify
""")
OPERATOR = Role(
    "the command line",
    _words("""
        eval evalsha exists hdel hexists hget hgetall hincrby hlen hmget hrandfield hscan hset info
        llen lpop lrange lrem rpush time type unlink xadd xlen xrange xrevrange zadd zrange
        zrangebylex zrangebyscore zrem zrevrangebyscore zscan zscore
    """),
    _ALL_KEYS,
)
DAEMON = Role(
    "the daemon",
    OPERATOR.commands
    | _words("""
        blpop del expire lpos rename sadd spop srandmember srem xdel zcard zpopmin zrandmember
        zremrangebyrank zremrangebyscore
    """),
    _ALL_KEYS,
)
ROLES = DAEMON, AGENT, OPERATOR


@dataclass(frozen=True)
class Lacking:
    commands: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()

    def of(self, role: Role) -> "Lacking":
        return Lacking(self.commands & role.commands, self.keys & role.keys)

    def __bool__(self) -> bool:
        return bool(self.commands or self.keys)

    def intended_roles(self) -> list[Role]:
        """Guesses which roles this user is meant for, by the commands peculiar to each role."""

        def has_most(commands: frozenset[str]) -> bool:
            return 2 * len(commands & self.commands) <= len(commands)

        marks = {
            DAEMON: DAEMON.commands - AGENT.commands - OPERATOR.commands,
            AGENT: AGENT.commands - DAEMON.commands,
            OPERATOR: OPERATOR.commands - AGENT.commands,
        }
        roles = [role for role in ROLES if has_most(marks[role])]
        if AGENT in roles and self.keys >= _ALL_KEYS - AGENT.keys:
            return [AGENT]
        return roles or list(ROLES)


async def lacking_rights(namespace: Namespace) -> Lacking:
    """Tests each command and key. A command that was renamed on the server counts as lacking."""
    # An agent's user may touch this key, and nothing else uses it.
    scratch, names = namespace.keys("meta-doctor"), sorted(_ALL_KEYS)
    calls = [
        [command, *(scratch if word == _KEY else word for word in words.split())]
        for command, words in _CALLS.items()
    ]
    calls += [["hdel", namespace.keys(name), ""] for name in names]
    allowed = await namespace.run(_RIGHTS, encode(calls))
    if allowed is None:
        allowed = [await _is_allowed(namespace, call) for call in calls]
        for call in (["unlink"], ["del"], ["hdel", "x"], ["lpop"], ["srem", "x"]):
            await _is_allowed(namespace, [call[0], scratch, *call[1:]])
    commands = {each for each, ok in zip(_CALLS, allowed, strict=False) if not ok}
    keys = {each for each, ok in zip(names, allowed[len(_CALLS) :], strict=True) if not ok}
    return Lacking(frozenset(commands), frozenset(() if "hdel" in commands else keys))


async def _is_allowed(namespace: Namespace, call: list[str]) -> bool:
    """For Redis 6.2, which can be asked only by trying."""
    try:
        # As bytes, so that redis-py does not try to make sense of the reply.
        await namespace.client.execute_command(call[0].encode(), *call[1:])
    except ResponseError as error:
        return not (isinstance(error, NoPermissionError) or "unknown command" in str(error))
    return True
