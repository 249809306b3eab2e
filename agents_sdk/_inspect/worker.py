"""A task, thread or greenlet, as it was seen."""

from dataclasses import dataclass, field
from types import FrameType

from agents_sdk._model.run import NOWHERE, Scope
from agents_sdk._model.strands import Strand, Task
from agents_sdk._model.work import Work
from agents_sdk._runtime import greenlets
from agents_sdk._runtime.frames import top_frames
from agents_sdk._runtime.syscalls import SystemCall, system_call
from agents_sdk._runtime.threads import thread_object


@dataclass(eq=False)
class Worker:
    strand: Strand
    frames: list[FrameType]
    scope: Scope = NOWHERE
    work: Work | None = None
    """The job or thread that it runs."""
    block: Scope | None = None
    """The block whose end also ends a thread's work for the run, though the thread may go on."""
    thread: int = 0
    """The operating system's thread. It differs from `strand` for a greenlet."""
    instruction: int = -1
    """For a thread: where its innermost frame stood."""
    greenlet: greenlets.Seen | None = None
    """Set for one of gevent's that has switched away."""
    inner_task: Task | None = None
    """For a thread: the task that it runs an event loop for, inside the session."""
    awaits: list[Strand] = field(default_factory=list)
    needs_all: bool = True
    """False if the first of `awaits` to finish ends the wait."""

    @property
    def name(self) -> str:
        if not isinstance(self.strand, int):
            return self.strand.get_name()
        if thread := thread_object(self.strand):
            return thread.name
        return f"{'thread' if self.strand == self.thread else 'greenlet'} {self.strand}"

    @property
    def native_id(self) -> int | None:
        thread = None if self.greenlet else thread_object(self.thread)
        return thread.native_id if thread else None

    def system_call(self) -> SystemCall | None:
        return system_call(self.native_id)

    def has_not_moved(self) -> bool:
        """Whether the thread stands, even now, where it was seen."""
        top = self.frames[-1]
        return top_frames().get(self.thread) is top and top.f_lasti == self.instruction
