"""Installs the product outside the checkout, as users do, and runs its demo there.

Each install shares its virtualenv with PyPI's `watchdog`, whose name our source root has too.
The git URL installs the last commit; the wheel is built from the working tree.
"""

import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
PACKAGES = (CHECKOUT / "agents_sdk", CHECKOUT / "watchdog" / "session_watchdog")
PIP = ("-m", "pip", "--quiet", "--quiet", "--disable-pip-version-check")

ALL_IMPORT = """
import sys, agents_sdk, session_watchdog, watchdog.observers
for module in (agents_sdk, session_watchdog, watchdog.observers):
    assert module.__file__.startswith(sys.prefix), module.__file__
"""


def run(folder: Path, *command: object) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = [str(each) for each in command]
    if status := subprocess.run(words, cwd=folder, env=environment).returncode:
        sys.exit(f"This exited with status {status}: {' '.join(words)}")


def check_contents(wheel: Path) -> None:
    """Every file of the packages, the Lua scripts and the schemas among them, and no other."""
    wanted = {
        path.relative_to(package.parent).as_posix()
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    if held != wanted:
        sys.exit(f"The wheel lacks {sorted(wanted - held)} and adds {sorted(held - wanted)}.")
    for suffix in (".lua", ".json"):
        if not any(name.endswith(suffix) for name in held):
            sys.exit(f"The wheel holds no {suffix} file.")


def check_install(folder: Path, *requirements: object) -> None:
    """Installs one after the other, since the later could overwrite the earlier."""
    print(f"Installing {', then '.join(map(str, requirements))}", flush=True)
    venv.create(folder, with_pip=True, symlinks=True)
    python, pinned = folder / "bin" / "python", CHECKOUT / "constraints.txt"
    for requirement in requirements:
        run(folder, python, *PIP, "install", "--constraint", pinned, requirement)
    run(folder, python, "-c", ALL_IMPORT)
    run(folder, folder / "bin" / "session-watchdog", "--version")
    run(folder, folder / "bin" / "session-watchdog", "demo")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="session-watchdog-install-") as name:
        folder = Path(name).resolve()
        run(folder, sys.executable, *PIP, "wheel", "--no-deps", CHECKOUT)
        (wheel,) = folder.glob("*.whl")
        check_contents(wheel)
        check_install(folder / "from-wheel", "watchdog", wheel)
        check_install(folder / "from-git", f"git+{CHECKOUT.as_uri()}", "watchdog")
    print("Installed from a wheel and from a git URL, beside PyPI's watchdog, the demo passes.")


if __name__ == "__main__":
    main()
