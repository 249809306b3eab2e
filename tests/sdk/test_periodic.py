"""Which texts count as a loop, and from where."""

import base64
import itertools
import json
import random
import tracemalloc
from pathlib import Path
from pydoc_data.topics import topics

import pytest

from agents_sdk._model.periodic import PERIOD_MAX, Tail

PHRASE = " Let me check again."
PROSE = " ".join(topics["specialnames"].split())
SAMPLE = Path(__file__).with_name("data") / "distilgpt2_loops.jsonl"
LOOPS = [json.loads(each) for each in SAMPLE.read_text().splitlines()]


def cut(text, most=8):
    sizes, at = random.Random(most), 0
    while at < len(text):
        yield text[at : (at := at + sizes.randint(1, most))]


def found_at(pieces, tail=None):
    """How many characters had come when it was first a loop."""
    tail, size = tail or Tail(), 0
    for piece in pieces:
        size += len(piece)
        if tail.add(piece):
            return size
    return None


@pytest.mark.parametrize("most", [3, 40, 3_000])
@pytest.mark.parametrize(
    ("unit", "allowed"),
    [
        (PHRASE, 4_096),
        ("more ", 4_096),
        ("让我再检查一下。", 4_096),
        (PROSE[:900], 9_000),
        (PHRASE * 50 + " No.", 10_040),
        (PROSE[:PERIOD_MAX], 163_840),
        ("!", 16_384),
        ("0, ", 16_384),
        ("null, ", 24_576),
        (f"{[*range(20)]}\n", 131_072),
        ("A", 524_288),
    ],
    ids=lambda each: str(each)[:12],
)
def test_a_loop_is_found_soon_after_what_is_allowed_however_it_is_cut(unit, allowed, most):
    start, tail = PROSE[-5_000:] + "¶", Tail()
    at = found_at(cut(start + unit * ((allowed + 9_000) // len(unit) + 1), most), tail)
    assert allowed < at - len(start) < allowed + 1_100 + 2 * most
    assert tail.period == len(unit)


@pytest.mark.parametrize("loop", LOOPS, ids=lambda each: each["prompt"][:20])
def test_a_real_models_loop_is_found(loop):
    tokens = loop["tokens"]
    turn = next(n for n in range(1, 100) if tokens[-100:] == tokens[-100 - n : -n])
    tail, endless = Tail(), itertools.chain(tokens, tokens[-turn:] * 1_000)
    assert found_at(endless, tail) < 6_000
    assert tail.period == len("".join(tokens[-turn:]))


HEALTHY = {
    "numbered rows": "".join(f"| {n} | the same words in each row | ok |\n" for n in range(1_500)),
    "a narrow matrix": "[0, 0, 0, 0, 0, 0, 0, 0],\n" * 24,
    "a wide matrix": f"{[n / 7 for n in range(300)]},\n" * 24,
    "a matrix of flags": f"{[True, False, None] * 30},\n" * 24,
    "a thousand pairs of like readings": f"{9:12}{1e12 + 0.4:19}\n{9:12}{1e12 + 0.6:19}\n" * 1_000,
    "a paragraph ten times": PROSE[:900] * 10,
    "records": json.dumps([{"id": n, "status": "ok", "tags": []} for n in range(2_000)]),
    "prose": PROSE,
    "code": Path(random.__file__).read_text(),
    "base64 of noise": base64.b64encode(random.Random(0).randbytes(60_000)).decode(),
    "base64 of padding": base64.b64encode(bytes(300_000)).decode(),
    "base64 in lines": base64.encodebytes(b"\xff" * 60_000).decode(),
    "base64 in an argument": json.dumps(base64.encodebytes(b"abc" * 20_000).decode()),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_output_is_no_loop(name):
    assert found_at(cut(HEALTHY[name])) is None


def test_the_first_piece_that_breaks_out_counts_and_a_new_loop_starts_afresh():
    tail = Tail()
    assert found_at(itertools.repeat(PHRASE), tail)
    assert all(map(tail.add, PHRASE * 3))
    assert not tail.add(" Found it.")
    assert found_at(itertools.repeat(PHRASE), tail) > 4_000


@pytest.mark.parametrize("text", [PROSE, PHRASE * 3_000], ids=["healthy", "looping"])
def test_memory_is_constant(text):
    tail = Tail()
    tracemalloc.start()
    try:
        for piece in cut(text * 20, 2_000):
            tail.add(piece)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 100_000
