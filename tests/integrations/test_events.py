"""Splitting a stream into events, wherever its chunks end."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk.integrations._clients.events import Events
from integrations.model_server import aws_frame


@pytest.mark.parametrize("encode", [aws_frame, lambda data: f"data: {data}\n\n".encode()])
@given(st.lists(st.text("aé{", min_size=1), max_size=5), st.integers(1, 200))
def test_events_come_out_as_they_went_in(encode, sent, size):
    stream, events = b"".join(map(encode, sent)), Events()
    chunks = (stream[at : at + size] for at in range(0, len(stream), size))
    assert [each.decode() for chunk in chunks for each in events.feed(chunk)] == sent


@pytest.mark.parametrize("prelude", [bytes(12), b"\x08" + bytes(11)], ids=["empty", "huge"])
def test_a_frame_of_an_impossible_length_is_refused(prelude):
    with pytest.raises(ValueError, match="not an AWS event stream"):
        list(Events().feed(prelude))
