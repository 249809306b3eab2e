"""Finds, configures and starts the two servers."""

import errno
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from agents_sdk.wire.address import without_password
from session_watchdog.embedded.child import Child, EmbeddedError, claim_log, try_lock
from session_watchdog.terminal import printable

HOST = "127.0.0.1"
SBIN_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/opt/homebrew/sbin")
_DEFAULT_PORTS = {"redis": 6379, "mqtt": 1883}

_REDIS_OPTIONS = (
    "--loglevel", "warning", "--save", "60", "1",
    # A full disk must cost the history, not the watching.
    "--stop-writes-on-bgsave-error", "no",
)  # fmt: skip

_MOSQUITTO_SETTINGS = """\
# Written anew at each start.
listener {port} {host}
allow_anonymous true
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


@dataclass(frozen=True)
class PrivateServers:
    redis_url: str
    mqtt_url: str
    _children: tuple[Child, ...]

    def problem(self) -> str | None:
        """A message for the user, once either server has died."""
        return next(filter(None, (child.problem() for child in self._children)), None)


def port_of(url: str, scheme: str) -> int:
    """The port on which a private server would answer at `url`."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = parts.scheme == scheme and "@" not in parts.netloc and not parts.query
        if is_plain and parts.hostname in (HOST, "localhost"):
            return parts.port or _DEFAULT_PORTS[scheme]
    raise EmbeddedError(
        f"--embedded cannot serve {printable(without_password(url))}: its servers listen on {HOST}"
        f" only, with no password, TLS or options. Pass --{scheme} {scheme}://{HOST}:PORT, or"
        " leave out --embedded to use that server."
    )


@contextmanager
def private_servers(
    folder: Path, redis_port: int | None = None, mqtt_port: int | None = None
) -> Iterator[PrivateServers]:
    """Yields once both answer. They keep their data in `folder`. None picks a free port."""
    redis_program, mqtt_program = _find("redis-server", "valkey-server"), _find("mosquitto")
    folder = folder.absolute()
    with ExitStack() as stack:
        try:
            _claim(folder, stack)
            redis, redis_port = _start_redis(redis_program, folder, redis_port, stack)
            broker, mqtt_port = _start_broker(mqtt_program, folder, mqtt_port, stack)
        except OSError as error:
            raise EmbeddedError(
                f"The private servers cannot keep their data in {printable(folder)}"
                f" ({error.strerror}). Make it writable, or set XDG_STATE_HOME to another folder."
            ) from None
        urls = f"redis://{HOST}:{redis_port}", f"mqtt://{HOST}:{mqtt_port}"
        yield PrivateServers(*urls, (redis, broker))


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


def _free_port(wanted: int | None, server: str, scheme: str) -> int:
    with socket.socket() as probe:
        # As the servers do, or the closed connections of the last run would count as a listener.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(wanted))
        try:
            probe.bind((HOST, wanted or 0))
        except OSError as error:
            is_taken = error.errno == errno.EADDRINUSE
            why = "is taken" if is_taken else f"cannot be used ({error.strerror})"
            raise EmbeddedError(
                f"Port {wanted} {why}, so the private {server} cannot start. If a {server} is"
                f" already there, leave out --embedded; or pass --{scheme} {scheme}://{HOST}:PORT"
                " with a free port."
            ) from None
        return int(probe.getsockname()[1])


def _start_redis(
    program: str, folder: Path, wanted: int | None, stack: ExitStack
) -> tuple[Child, int]:
    with claim_log(folder / "redis.log") as log:
        port = _free_port(wanted, "Redis", "redis")
        child = Child("Redis", [program, "--bind", HOST, "--port", str(port), *_REDIS_OPTIONS], log)
    stack.callback(child.stop)
    child.wait_until(lambda: _redis_answers(port, child.pid))
    return child, port


def _redis_answers(port: int, pid: int) -> bool:
    """Our own process, and not one that took the port first, has loaded its data."""
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1) as connection:
        connection.sendall(b"INFO\r\nQUIT\r\n")
        with connection.makefile("rb") as reply:
            return {b"process_id:%d" % pid, b"loading:0"} <= set(reply.read(1 << 16).split())
    return False


def _start_broker(
    program: str, folder: Path, wanted: int | None, stack: ExitStack
) -> tuple[Child, int]:
    with claim_log(folder / "mosquitto.log") as log:
        port = _free_port(wanted, "broker", "mqtt")
        (folder / "mosquitto.conf").write_text(_MOSQUITTO_SETTINGS.format(port=port, host=HOST))
        child = Child("broker", [program, "-c", "mosquitto.conf"], log)
    stack.callback(child.stop)
    child.wait_until(lambda: " running\n" in child.log)
    return child, port
