"""For programs that watch something other than their own code, as `session-watchdog run` does.

`ExternalSession` keeps the lease of such a subject. The rest builds a snapshot of it that is masked
and bounded like the SDK's own. `lowlevel.program` watches a whole Python program from inside.
"""

from agents_sdk._keeper.beating.client import make_client
from agents_sdk._keeper.measuring.pauses import PAUSE_SECONDS_MIN
from agents_sdk._runtime.frames import Place, origin
from agents_sdk._runtime.processes import read_proc
from agents_sdk._session.session import IDLE_DEFAULT
from agents_sdk._snapshot.masking import masked, shown, shown_name
from agents_sdk._snapshot.place import place_fields
from agents_sdk._snapshot.trimming import encoded_within_limit, fold_frames
from agents_sdk._util.callback_threads import THREAD_PREFIX
from agents_sdk.lowlevel._external import GRACE_SECONDS, ExternalSession
from agents_sdk.lowlevel._stalls import Stall
from agents_sdk.lowlevel._subject import Subject, View

__all__ = [
    "GRACE_SECONDS",
    "IDLE_DEFAULT",
    "PAUSE_SECONDS_MIN",
    "THREAD_PREFIX",
    "ExternalSession",
    "Place",
    "Stall",
    "Subject",
    "View",
    "encoded_within_limit",
    "fold_frames",
    "make_client",
    "masked",
    "origin",
    "place_fields",
    "read_proc",
    "shown",
    "shown_name",
]
