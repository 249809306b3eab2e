"""Rules about the tree that import-linter cannot state. CONTRIBUTING.md gives the reasons."""

import ast
import re
import subprocess
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SDK = ROOT / "agents_sdk"
RUN_PARTS = {"abort", "block", "diagnostics", "limits", "owned", "spending"}
INTERNALS = re.compile(
    r"\b(asyncio|sys|threading)\._[a-z]|\bimport (dis|opcode)\b|ctypes\.pythonapi|\bco_code\b"
    r"|\"_(fut_waiter|callbacks|waiters|must_cancel|exception|popen|target|transport|value)\""
)


def sdk_files(but):
    return [each for each in SDK.rglob("*.py") if but not in each.parts]


def test_no_folder_has_more_than_twenty_python_files():
    tracked = subprocess.check_output(["git", "ls-files", "*.py"], cwd=ROOT, text=True).split()
    sizes = Counter(str(Path(each).parent) for each in tracked)
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}
    assert sizes["watchdog/session_watchdog"] <= 6


def test_only_the_runtime_folder_uses_the_interpreter_s_internals():
    found = {str(e): m[0] for e in sdk_files("_runtime") if (m := INTERNALS.search(e.read_text()))}
    assert found == {}


def test_a_run_s_parts_are_changed_only_through_their_own_methods():
    def is_field_of_part(node):
        node = node.value if isinstance(node, ast.Subscript) else node
        return getattr(getattr(node, "value", None), "attr", None) in RUN_PARTS

    writes = [
        f"{file}:{node.lineno}"
        for file in sdk_files("_model")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) and is_field_of_part(node)
    ]
    assert writes == []
