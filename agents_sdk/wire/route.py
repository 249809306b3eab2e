"""Which server holds a namespace, under Sentinel or Cluster. The clients do the I/O.

redis-py's own clients for these repeat commands, stay on a deposed primary for as long as it takes
writes, and follow a slot that is half moved, where a script would see half of its keys.
"""

from collections.abc import Sequence
from typing import Any

from agents_sdk.wire.address import Node, RedisAddress
from agents_sdk.wire.lazy_redis import redis

REDIRECTS_MAX = 3

_KEY_PREFIX = "watchdog:{"


class Route:
    """Two threads may share one: each change is a single assignment."""

    def __init__(self, address: RedisAddress) -> None:
        self._address = address
        self.is_cluster = address.kind == "cluster"
        self.guides: tuple[Node, ...] = address.nodes
        """Whom to ask the `question`, best first."""
        self.question = (
            ("CLUSTER", "SLOTS")
            if self.is_cluster
            else ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", address.name)
        )
        self.is_doubted = True
        self._owners: list[tuple[range, Node]] = []
        self._informant = address.nodes[0]
        self._slot = 0

    def prepared(self, command: Sequence[Any]) -> Sequence[Any]:
        """Names a key that never exists, so Cluster refuses a script while its slot is moving."""
        if self.is_cluster and command[0] in ("EVAL", "EVALSHA") and command[2] == 1:
            return (*command[:2], 2, command[3], f"{command[3]}-absent", *command[4:])
        return command

    def node_for(self, command: Sequence[Any]) -> Node:
        """A command without a key goes where the latest with one went."""
        slot = self._slot
        for word in command if self.is_cluster else ():
            text = word.decode(errors="replace") if isinstance(word, bytes) else word
            if isinstance(text, str) and text.startswith(_KEY_PREFIX):
                slot = self._slot = redis.crc.key_slot(text.encode())
                break
        for slots, node in self._owners:
            if slot in slots:
                return node
        self.is_doubted = True
        raise redis.ConnectionError(f"No node of the Cluster serves slot {slot}")

    def serves(self, node: Node) -> bool:
        """Whether the latest command with a key would still go there."""
        return any(each == node and self._slot in slots for slots, each in self._owners)

    def learn(self, guide: Node, answer: Any) -> None:
        """Takes a guide's answer to the `question`. Raises if it does not know."""
        if not answer:
            name = self._address.name
            raise redis.ConnectionError(
                "It serves no slots" if self.is_cluster else f"It monitors no primary {name!r}"
            )
        others: list[Node] = []
        if self.is_cluster:
            self._owners = [(range(row[0], row[1] + 1), _node(row[2], guide)) for row in answer]
            others = [_node(each, guide) for row in answer for each in row[2:]]
        else:
            self._owners = [(range(1), _node(answer, guide))]
        known = [*self._address.nodes, *others]
        kept = [each for each in self.guides if each in known]
        self.guides = tuple(dict.fromkeys([guide, *kept, *known]))
        self._informant, self.is_doubted = guide, False

    def unanswered(self, guide: Node, error: BaseException, is_last: bool) -> bool:
        """Returns whether to ask the next guide. Raises if there is no way left to a server."""
        self._ask_last(guide)
        # The server that was right before may be right still, and a beat cannot wait for long.
        if self._owners and (is_last or isinstance(error, redis.TimeoutError)):
            self.is_doubted = False
            return False
        if is_last:
            who = "node of the Cluster" if self.is_cluster else "Sentinel"
            kind = type(error) if _is_about_login(error) else redis.ConnectionError
            raise kind(f"No {who} could be used. {guide.host}:{guide.port}: {error}") from error
        return True

    def failed(self, node: Node, error: BaseException) -> bool:
        """Returns whether the command was only redirected, so that it has not run."""
        if isinstance(error, redis.exceptions.NoScriptError):
            return False
        self.is_doubted = True
        if self.is_cluster and is_redirect(error):
            self.guides = tuple(dict.fromkeys([node, *self.guides]))
            return True
        # Whoever sent us there may be out of date.
        self._ask_last(self._informant)
        self._ask_last(node)
        return False

    def _ask_last(self, guide: Node) -> None:
        self.guides = tuple(sorted(self.guides, key=lambda each: each == guide))


def is_redirect(error: BaseException) -> bool:
    # Older releases of redis-py give this error its class only in their Cluster client.
    return isinstance(error, redis.exceptions.MovedError) or str(error).startswith("MOVED ")


def _is_about_login(error: BaseException) -> bool:
    return isinstance(error, redis.AuthenticationError | redis.exceptions.NoPermissionError)


def _node(fields: Sequence[Any], guide: Node) -> Node:
    """A node that does not know its own address leaves it empty."""
    return Node((fields[0] or b"").decode() or guide.host, int(fields[1]))
