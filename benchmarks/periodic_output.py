"""Counts the real files that would be taken for a model's loop, were they streamed.

    python benchmarks/periodic_output.py [FOLDER ...]

With no folder it reads this Python's standard library and installed packages. Text is read as it is
and as a tool's JSON argument, and any other file as base64. It exits 1 if there is a hit.
"""

import base64
import collections
import json
import sys
import sysconfig
from pathlib import Path

import click

from agents_sdk._model.periodic import Tail

# More than any model can say in one reply.
FILE_BYTES_MAX = 1 << 20
# The text is searched in batches of this size, so smaller deltas would come to the same.
DELTA = 512
KINDS = {
    "Code": ".c .cpp .css .h .html .js .py .pyi .pyx .sh .sql .ts",
    "JSON": ".json .jsonl",
    "Tables": ".csv .dat .tab .tsv",
}


def streams(path):
    with path.open("rb") as file:
        content = file.read(FILE_BYTES_MAX)
    if b"\0" in content:
        yield "Base64 of binary files", base64.b64encode(content).decode()
        return
    text = content.decode(errors="replace")
    kind = next((name for name, ends in KINDS.items() if path.suffix in ends.split()), "Other text")
    yield "Tables" if path.name == "RECORD" else kind, text
    yield "All that text, as a JSON string", json.dumps(text)


def is_hit(text):
    tail = Tail()
    return any(tail.add(text[at : at + DELTA]) for at in range(0, len(text), DELTA))


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folders):
    folders = folders or [Path(sysconfig.get_path(each)) for each in ("stdlib", "purelib")]
    found = {each for folder in folders for each in folder.rglob("*") if each.suffix != ".pyc"}
    files, sizes, hits = (collections.Counter() for _ in range(3))
    for path in sorted(filter(Path.is_file, found)):
        for kind, text in streams(path):
            files[kind] += 1
            sizes[kind] += len(text)
            if is_hit(text):
                hits[kind] += 1
                click.echo(f"{kind}: {path}", err=True)
    print(f"{'Content':<34}{'Files':>8}{'MB':>8}{'Hits':>6}")
    for kind in sorted(files):
        print(f"{kind:<34}{files[kind]:>8,}{sizes[kind] / 1e6:>8.1f}{hits[kind]:>6}")
    sys.exit(bool(hits))


if __name__ == "__main__":
    main()
