"""Finds, configures and starts the two servers."""

import errno
import os
import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.embedded import HOSTS, USERS, Scheme
from session_watchdog.embedded import passwords
from session_watchdog.embedded.child import Child, EmbeddedError, claim_log, try_lock
from session_watchdog.mqtt.address import NO_BROKER, BrokerAddress
from session_watchdog.util.text import printable

HOST = "127.0.0.1"
SBIN_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/opt/homebrew/sbin")

_REDIS_OPTIONS = (
    "--loglevel", "warning", "--save", "60", "1",
    # A full disk must cost the history, not the watching.
    "--stop-writes-on-bgsave-error", "no",
)  # fmt: skip

_MOSQUITTO_SETTINGS = """\
# Written anew at each start.
listener {port} {host}
allow_anonymous false
password_file mosquitto.passwd
persistence true
max_queued_messages 100000
set_tcp_nodelay true
connection_messages false
log_type error
log_type warning
log_type information
# Started by root, it would otherwise become a user who cannot write here. Others stay themselves.
user root
"""


class ServerSpec(NamedTuple):
    """What a server is to listen on and ask for. None is a free port, and a random password."""

    port: int | None = None
    password: str | None = None


_ANY = ServerSpec()


@dataclass(frozen=True)
class PrivateServers:
    redis_url: str = field(repr=False)
    """With its password, as is `mqtt_url`."""
    mqtt_url: str = field(repr=False)
    _children: tuple[Child, ...]

    def problem(self) -> str | None:
        """A message for the user, once either server has died."""
        return next(filter(None, (child.problem() for child in self._children)), None)


def wanted_redis(address: RedisAddress) -> ServerSpec:
    if address.kind != "server" or address.tls:
        raise _cannot_serve("redis", address.shown)
    (node,), login = address.nodes, address.login
    if node.host.lower() not in HOSTS or login["username"] not in (None, USERS["redis"]):
        raise _cannot_serve("redis", address.shown)
    return ServerSpec(node.port, login["password"])


def wanted_broker(address: BrokerAddress | None) -> ServerSpec | None:
    if address is None:
        return None
    user = USERS["mqtt"] if address.password else None
    if address.uses_tls or address.host not in HOSTS or address.username != user:
        raise _cannot_serve("mqtt", address.shown)
    return ServerSpec(address.port, address.password)


def _cannot_serve(scheme: Scheme, shown: str) -> EmbeddedError:
    return EmbeddedError(
        f"--embedded cannot serve {printable(shown)}: its servers listen on {HOST} only, with one"
        f" user and no TLS. Give {scheme}://{HOST}:PORT or"
        f" {scheme}://{USERS[scheme]}:PASSWORD@{HOST}:PORT, or leave out --embedded to use that"
        " server."
    )


@contextmanager
def private_servers(
    folder: Path, redis: ServerSpec = _ANY, mqtt: ServerSpec | None = _ANY
) -> Iterator[PrivateServers]:
    """Yields once they answer. They keep their data in `folder`."""
    redis_program = _find("redis-server", "valkey-server")
    mqtt_program = _find("mosquitto") if mqtt else ""
    folder = folder.absolute()
    with ExitStack() as stack:
        try:
            _claim(folder, stack)
            redis_child, redis_url = _start_redis(redis_program, folder, redis, stack)
            children, mqtt_url = [redis_child], NO_BROKER
            if mqtt is not None:
                broker_child, mqtt_url = _start_broker(mqtt_program, folder, mqtt, stack)
                children.append(broker_child)
        except OSError as error:
            raise EmbeddedError(
                f"The private servers cannot keep their data in {printable(folder)}"
                f" ({error.strerror}). Make it writable, or set XDG_STATE_HOME to another folder."
            ) from None
        yield PrivateServers(redis_url, mqtt_url, tuple(children))


def _find(*names: str) -> str:
    on_path = os.get_exec_path()
    # conda-forge puts Mosquitto in an sbin beside the bin that it adds to PATH.
    beside = [str(Path(each).parent / "sbin") for each in on_path if os.path.isabs(each)]
    for name in names:
        if found := shutil.which(name, path=os.pathsep.join([*on_path, *beside, *SBIN_FOLDERS])):
            return os.path.abspath(found)
    formula = names[0].removesuffix("-server")
    raise EmbeddedError(
        f"{' or '.join(names)} is not on PATH, so the private servers cannot start. Install it"
        f" with `apt-get install {names[0]}`, `brew install {formula}` or"
        f" `conda install -c conda-forge {names[0]}`."
    )


def _claim(folder: Path, stack: ExitStack) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)  # Redis's dump holds the snapshots.
    lock = stack.enter_context((folder / "lock").open("a+b", buffering=0))
    if not try_lock(lock):
        lock.seek(0)
        owner = printable(lock.read(20).decode(errors="replace"))
        raise EmbeddedError(
            f"Process {owner} already runs private servers in {printable(folder)}. Use those, stop"
            " it, or set XDG_STATE_HOME to another folder for a second pair."
        )
    lock.truncate(0)
    lock.write(str(os.getpid()).encode())


def _free_port(wanted: int | None, server: str, scheme: Scheme, stack: ExitStack) -> int:
    with socket.socket() as probe:
        # Set SO_REUSEADDR as the servers do, or the last run's closed connections would block the
        # port.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(wanted))
        try:
            probe.bind((HOST, wanted or 0))
            if wanted:
                _reserve_on_ipv6(wanted, stack)
        except OSError as error:
            is_taken = error.errno == errno.EADDRINUSE
            why = "is taken" if is_taken else f"cannot be used ({error.strerror})"
            raise EmbeddedError(
                f"Port {wanted} {why}, so the private {server} cannot start. If a {server} is"
                f" already there, leave out --embedded; or pass --{scheme} {scheme}://{HOST}:PORT"
                " with a free port."
            ) from None
        return int(probe.getsockname()[1])


def _reserve_on_ipv6(port: int, stack: ExitStack) -> None:
    """A client of `localhost` tries ::1 first, and would tell its password to whoever is there."""
    try:
        reserved = stack.enter_context(socket.socket(socket.AF_INET6))
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        reserved.bind(("::1", port))
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:  # Any other means that this host has no IPv6.
            raise


def _password(scheme: Scheme, port: int, wanted: ServerSpec, folder: Path, stack: ExitStack) -> str:
    """The user's password, or else a random one, which is stored for this user's clients."""
    if wanted.password:
        return wanted.password
    password = secrets.token_hex(24)
    stack.enter_context(passwords.stored(folder, scheme, port, password))
    return password


def _url(scheme: Scheme, port: int, password: str) -> str:
    return f"{scheme}://{USERS[scheme]}:{quote(password, safe='')}@{HOST}:{port}"


def _start_redis(
    program: str, folder: Path, wanted: ServerSpec, stack: ExitStack
) -> tuple[Child, str]:
    with claim_log(folder / "redis.log") as log:
        port = _free_port(wanted.port, "Redis", "redis", stack)
        password = _password("redis", port, wanted, folder, stack)
        # In a file, since every local user can read an argument.
        passwords.write_private(
            folder / "redis.conf", f"requirepass {passwords.for_redis(password)}\n"
        )
        command = [program, "redis.conf", "--bind", HOST, "--port", str(port), *_REDIS_OPTIONS]
        child = Child("Redis", command, log)
    stack.callback(child.stop)
    child.wait_until(lambda: _redis_answers(port, password, child.pid))
    return child, _url("redis", port, password)


def _redis_answers(port: int, password: str, pid: int) -> bool:
    """Whether Redis has loaded its data, and is our process and not another on the same port."""
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1) as connection:
        connection.sendall(f"AUTH {passwords.for_redis(password)}\r\nINFO\r\nQUIT\r\n".encode())
        with connection.makefile("rb") as reply:
            return {b"process_id:%d" % pid, b"loading:0"} <= set(reply.read(1 << 16).split())
    return False


def _start_broker(
    program: str, folder: Path, wanted: ServerSpec, stack: ExitStack
) -> tuple[Child, str]:
    with claim_log(folder / "mosquitto.log") as log:
        port = _free_port(wanted.port, "broker", "mqtt", stack)
        password = _password("mqtt", port, wanted, folder, stack)
        passwords.write_for_mosquitto(folder, port, password)
        (folder / "mosquitto.conf").write_text(_MOSQUITTO_SETTINGS.format(port=port, host=HOST))
        child = Child("broker", [program, "-c", "mosquitto.conf"], log)
    stack.callback(child.stop)
    child.wait_until(lambda: " running\n" in child.log)
    return child, _url("mqtt", port, password)
