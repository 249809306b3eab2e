"""A real PostgreSQL server on a free loopback port."""

import glob
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from support.servers import Server

PASSWORD = "s3cret-of-the-store"

_OFF_PATH = (
    "/usr/lib/postgresql/*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)


def _programs():
    folders = [os.environ["PATH"], *(each for pattern in _OFF_PATH for each in glob.glob(pattern))]
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    assert initdb, "PostgreSQL is not installed. Run the tests with `make test`."
    return Path(initdb).resolve().parent


class PostgresServer(Server):
    def __init__(self):
        # It refuses to run as root, and another user cannot enter pytest's folders.
        super().__init__(Path(tempfile.mkdtemp(prefix="postgres-")), "postgres")
        self._programs = _programs()
        self._as_user = {"cwd": self.folder}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = "-D data -U agent --pwfile password -A password -E UTF8 --no-locale --no-sync"
        made = subprocess.run(
            [self._programs / "initdb", *options.split()], capture_output=True, **self._as_user
        )
        assert made.returncode == 0, made.stderr

    def command(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -c fsync=off -c unix_socket_directories="
        return [self._programs / "postgres", *options.split()]

    def spawn(self, command, env=None):
        self.log_path.write_text("")  # Or a restart would look ready at once.
        return super().spawn(command, env, **self._as_user)

    def is_ready(self):
        return "ready to accept" in self.log

    @property
    def url(self):
        return f"postgresql://agent:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def connect(self, url=None):
        import psycopg

        return psycopg.connect(url or self.url, autocommit=True)

    def kill(self):
        """An immediate shutdown, which unlike SIGKILL takes its children and memory along."""
        if self.popen is not None:
            self.popen.send_signal(signal.SIGQUIT)
            self.popen.wait()

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)
