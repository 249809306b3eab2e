"""Builds the image with buildah, and runs containers of it with bubblewrap."""

import itertools
import json
import os
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from support.servers import Process
from support.waiting import wait_for

ROOT = Path(__file__).parents[2]
INPUTS = ROOT / ".tools" / "image"
PROGRAMS = ROOT / ".tools" / "kubernetes" / "bin"
CHART = ROOT / "deploy" / "helm" / "session-watchdog"
_numbers = itertools.count(1)


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def get(url, token=None, method="GET"):
    """The status and the body, or no status if nothing listens."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply = opener.open(urllib.request.Request(url, headers=headers, method=method), timeout=20)
    except urllib.error.HTTPError as error:
        reply = error
    except OSError:
        return None, ""
    with reply:
        return reply.status, reply.read().decode()


class Images:
    """In a store of their own. The base has a Redis too, and stands in for that image."""

    def __init__(self, folder):
        self._folder = folder
        self._command = "buildah", "--root", folder / "store", "--runroot", folder / "run"

    def buildah(self, *arguments):
        return output_of(*self._command, *arguments)

    def build(self):
        base = self.buildah("from", "scratch")
        self.buildah("add", base, INPUTS / "base.tar", "/")
        self.buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", base)
        self.buildah("commit", "--rm", base, "localhost/base")
        settings = self._folder / "pip.conf"
        settings.write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        self.buildah(
            *("build", "--file", ROOT / "deploy" / "Dockerfile", "--tag", "localhost/daemon"),
            *("--format=docker", "--isolation=chroot", "--network=host", "--pull-never"),
            *("--build-arg", "BASE=localhost/base", "--volume", f"{settings}:/etc/pip.conf:ro"),
            *("--volume", f"{INPUTS / 'wheels'}:/wheels:ro", ROOT),
        )
        self.base, self.daemon = self._open("localhost/base"), self._open("localhost/daemon")

    def remove(self):
        self.buildah("rm", "--all")
        self.buildah("rmi", "--all", "--force")

    def _open(self, name):
        described = json.loads(self.buildah("inspect", "--type=image", name))
        files = self.buildah("mount", self.buildah("from", "--pull-never", name))
        return Image(Path(files), described["Docker"]["config"])


class Image:
    def __init__(self, files, config):
        self.files, self.config = files, config

    @property
    def env(self):
        return dict(each.split("=", 1) for each in self.config["Env"])

    def command(self, command=None, arguments=None):
        if command:
            return [*command, *(arguments or ())]
        return [*(self.config.get("Entrypoint") or ()), *(arguments or self.config["Cmd"])]


class Container(Process):
    """Process 1 of its own namespace, with a read-only root and no capabilities.

    It shares the tests' network, where each of `hosts` leads to loopback. `volumes` has the files
    of each mount, which is writable if it has none.
    """

    def __init__(self, folder, image, command, env, user, volumes, hosts=()):
        super().__init__(folder / f"container-{next(_numbers)}", "output")
        uid, gid = map(int, user.split(":"))
        variables = (f"{name}={value}" for name, value in (image.env | env).items())
        self._as_user = [
            *("/usr/bin/setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"),
            *("--no-new-privs", "--pdeathsig=KILL", "--inh-caps=-all", "--bounding-set=-all"),
            *("/usr/bin/env", "--ignore-environment", *variables),
        ]
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(hosts)}\n")
        (image.files / "etc" / "hosts").touch()
        mounts = ["--ro-bind", image.files, "/", "--proc", "/proc", "--dev", "/dev"]
        mounts += "--ro-bind", self.folder / "hosts", "/etc/hosts"
        for number, (path, files) in enumerate(volumes.items()):
            (image.files / path.lstrip("/")).mkdir(parents=True, exist_ok=True)
            (source := self.folder / f"volume-{number}").mkdir()
            os.chown(source, uid, gid)
            for name, text in files.items():
                (source / name).write_text(text)
            mounts += "--ro-bind" if files else "--bind", source, path
        reader, writer = os.pipe()
        isolation = "--unshare-pid", "--as-pid-1", "--chdir", "/", "--info-fd", writer
        words = ["bwrap", "--die-with-parent", *isolation, *mounts, *self._as_user, *command]
        self.spawn(words, pass_fds=[writer])
        os.close(writer)
        with open(reader) as information:
            self._first_pid = json.load(information)["child-pid"]

    def execute(self, *command):
        # bubblewrap names the process before it has changed its root.
        status = Path(f"/proc/{self._first_pid}/status")
        wait_for(lambda: "\nUid:\t0\t" not in status.read_text(), lambda: self.log)
        enter = "nsenter", f"--target={self._first_pid}", "--pid", "--mount", "--root", "--wd"
        words = [*enter, *self._as_user, *command]
        return subprocess.run(words, capture_output=True, text=True, timeout=60)

    def send(self, name):
        os.kill(self._first_pid, signal.Signals[f"SIG{name}"])

    def terminate(self):
        self.send("TERM")
        return self.popen.wait(30)

    def kill(self):
        if self.popen.poll() is None:
            with suppress(ProcessLookupError):
                self.send("KILL")
        super().kill()


class Containers(ExitStack):
    def __init__(self, folder, images):
        super().__init__()
        self.folder, self.images = folder, images

    def start(self, *arguments, **options):
        return self.enter_context(Container(self.folder, *arguments, **options))

    def agent(self, source, redis_url, hosts=(), under=()):
        """The daemon's image has the SDK too."""
        image, env = self.images.daemon, {"SESSION_WATCHDOG_REDIS_URL": redis_url}
        command = [*under, "python3", "/app/agent.py"]
        volumes = {"/app": {"agent.py": source}, "/tmp": {}}
        return self.start(image, command, env, image.config["User"], volumes, hosts)


HANGS = """
import time
from agents_sdk import SessionAborted, Watchdog
try:
    with Watchdog(service="support").session("ticket-42", idle=0.5):
        time.sleep(600)
except SessionAborted as error:
    print("freed:", error.reason)
"""


def check_that_a_hang_is_freed(containers, redis_url, hosts):
    agent = containers.agent(HANGS, redis_url, hosts)
    assert (agent.popen.wait(60), agent.log) == (0, "freed: no_progress\n")
