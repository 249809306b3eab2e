"""A place in the code, as records, reports and snapshots give it."""

from agents_sdk._runtime.frames import Place
from agents_sdk._snapshot.masking import shown_name
from agents_sdk.wire import Json


def place_fields(place: str | None) -> Json:
    return {
        "stuckAt": place and shown_name(place),
        "stuckFile": shown_name(place.file) if isinstance(place, Place) else None,
    }
