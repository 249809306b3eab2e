import pytest

from agents_sdk.wire import encode
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.domain import fast_json


def test_it_writes_the_bytes_that_the_standard_library_does_and_reads_them_back():
    text = "".join(map(chr, [*range(0x300), 0x2028, 0xFFFF, 0x1F600]))
    document = {text: text, "numbers": [0, -(2**53), 2**64 + 1, 10**40], "empty": [{}, [], None]}
    assert fast_json.as_text(document) == encode(document)
    assert fast_json.decode(encode(document).encode()) == document


@pytest.mark.parametrize(
    "value", [b"NaN", b"1e999", rb'"\ud800"', b'"\xff"', b'"\xed\xa0\x80"', b"[" * 100_000, b""]
)
def test_what_could_not_be_written_again_is_a_bad_record(value):
    with pytest.raises(BadRecord, match="it is not"):
        fast_json.decode(b'{"a":%b}' % value)
