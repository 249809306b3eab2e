import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.cli.views.event_line import event_line
from session_watchdog.domain.events import decode_event
from session_watchdog.mqtt.status import Status, decode_status
from session_watchdog.subscriber import position as limits
from session_watchdog.subscriber.event import typed
from session_watchdog.subscriber.position import Position
from session_watchdog.util.text import printable

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
NAMES = st.sampled_from(["time", "summary", "labels", "cycle", "pid", "reason", "incidentId"])


def event(seq, epoch="a"):
    return {"id": f"{epoch}.{seq}", "epoch": epoch, "seq": seq, "type": "stall_warning"}


@given(st.lists(st.integers(1, 30)))
def test_each_number_is_delivered_or_declared_lost_exactly_once(arrivals):
    position = Position(since=0)
    for seq in arrivals:
        position.admit(event(seq))
    covered = [
        seq
        for each in position.ready
        for seq in range(each["seq"] - each.get("missed", 1) + 1, each["seq"] + 1)
    ]
    assert covered == list(range(1, max(arrivals, default=0) + 1))


def test_what_it_remembers_is_bounded():
    position = Position(since=None)
    for number in range(limits.IDS_MAX + 500):
        position.admit(event(number % 100 + 1, str(number // 100)))
    assert (len(position.reached), len(position._epochs_by_id)) == (
        limits.EPOCHS_MAX,
        limits.IDS_MAX,
    )


@given(st.dictionaries(NAMES, VALUES))
def test_any_value_in_a_field_can_be_typed_and_shown(fields):
    raw = event(1) | fields
    assert typed(raw).seq == 1
    line = event_line(raw).plain
    assert printable(line) == line


@given(st.binary())
def test_stray_bytes_are_no_event_and_no_status(payload):
    assert decode_status(payload) == Status()
    with pytest.raises(BadRecord):
        decode_event(payload)
