"""JSON for the daemon, at a tenth of the standard library's cost.

What agents write may hold lone surrogates, which this refuses, so `decode_record` leaves those to
`records.decode`. The checks in `records` replace them, and let no float into an event.
"""

import msgspec

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import RECORD_BYTES_MAX, BadRecord

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def as_text(document: object) -> str:
    return encode(document).decode()


def decode(raw: bytes | None) -> Json:
    """Takes only strict JSON in UTF-8, so whatever it returns can be encoded again."""
    if raw is None or len(raw) > RECORD_BYTES_MAX:
        raise BadRecord("it is missing" if raw is None else f"it is over {RECORD_BYTES_MAX} bytes")
    try:
        document = _decode(raw)
    except UnicodeDecodeError:
        raise BadRecord("it is not UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRecord(f"it is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise BadRecord("it is not a JSON object")
    return document


def decode_record(raw: bytes) -> Json:
    """As `records.decode`. An empty record counts as missing."""
    try:
        return decode(raw)
    except BadRecord:
        return records.decode(raw or None)
