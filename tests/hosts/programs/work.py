"""What the apps and jobs here do, whichever host runs them."""

import json
import os
import socket
import time
import zlib

from agents_sdk import StepStalled, current_session

IDLE = 2
EVENTS = "text/event-stream"
BIG = bytes(8 << 20)


def say(word, **facts):
    """To a file, since some hosts take over the standard output."""
    line = json.dumps({"word": word, "id": current_session().id, "pid": os.getpid(), **facts})
    with open(os.environ["SAID"], "a") as file:
        file.write(line + "\n")


def block():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        try:
            ours.recv(1)  # hangs
        finally:
            say("freed")


def ticks():
    for number in range(10):
        time.sleep(0.5)
        yield f"data: {number}\n\n".encode()


def ticks_in_step():
    with current_session().step("stream"):
        yield from ticks()


def pings():
    yield b"data: hello\n\n"
    while True:
        time.sleep(0.1)
        yield b": ping\n\n"


def hangs_later():
    yield b"data: hello\n\n"
    block()


def hangs_first():
    block()
    yield b""


def swallows_the_abort():
    yield b"data: hello\n\n"
    try:
        block()
    except BaseException:
        yield b"data: all is well\n\n"


def big():
    yield BIG
    yield b"end"


def endless():
    id = current_session().id
    try:
        while True:
            yield BIG[:65536]
    finally:
        say("closed", id=id)


def gzipped(chunks):
    compressor = zlib.compressobj(wbits=31)
    for chunk in chunks:
        yield compressor.compress(chunk) + compressor.flush(zlib.Z_SYNC_FLUSH)
    yield compressor.flush()


def stream(name, is_gzipped):
    """The chunks and the headers."""
    chunks = globals()[name]()
    return (gzipped(chunks), {"Content-Encoding": "gzip"}) if is_gzipped else (chunks, {})


def stalls_in_step():
    with current_session().step("tool"):
        block()


def survives_a_stall():
    try:
        stalls_in_step()
    except StepStalled as stalled:
        return {"stalled": stalled.step}


def after_the_response():
    time.sleep(1.5 * IDLE)
    say("done")


def job():
    """Hangs on its first try, after a stage that must not run again."""
    session = current_session()
    tries = []
    session.once("charge", lambda: tries.append(say("charged")))
    if tries:
        block()
    say("done")


def healthy_job():
    for _ in ticks():
        current_session().touch()
    say("done")
