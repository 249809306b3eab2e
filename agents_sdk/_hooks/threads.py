"""Threads, greenlets and the jobs of thread pools."""

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from agents_sdk._abort.order import wait_to_end
from agents_sdk._errors import Abort, SessionAborted, StepStalled
from agents_sdk._model.generators import open_generators
from agents_sdk._model.owner import carried_owner, for_nobody, is_outside, new_work
from agents_sdk._model.run import NOWHERE, Run, current_scope
from agents_sdk._model.work import Job, Pool, Thread, Work, carried, running
from agents_sdk._runtime import greenlets, pools
from agents_sdk._runtime.call_site import invoke
from agents_sdk._runtime.frames import frame_at
from agents_sdk._runtime.greenlets import running_thread
from agents_sdk._runtime.patches import Function
from agents_sdk._runtime.threads import module_run_by
from agents_sdk._util.callback_threads import THREAD_PREFIX

# Their threads serve a pool, a queue or a loop, and only happen to start in a session.
_SERVING_MODULES = ("anyio._backends.", "asyncio.", "concurrent.", "multiprocessing.queues")


def run_work(work: Work, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    token = carried.set(work)
    work.frame, work.strand = frame_at(), (strand := running_thread())
    running[strand] = work
    try:
        if isinstance(work, Job):
            work.take_place()
            if work.is_dropped:
                raise Abort
        return invoke(function, args, kwargs)
    except SessionAborted:
        wait_to_end(work)
        raise
    except Abort as error:
        wait_to_end(work)
        if isinstance(work, Job) and any(map(_block_has_heard, work.runs)):
            # Whoever else asks for the result can catch this one.
            raise aborted_error(work) or error from error
        raise
    finally:
        # If the call failed while an abort was pending, that is raised by the next call.
        try:
            work.end()
        except Abort:
            work.end()
            raise
        finally:
            carried.reset(token)


def run_job(job: Job, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return run_work(job, function, args, kwargs)


def _block_has_heard(run: Run) -> bool:
    if (stop := run.stop) is None:
        return False
    return run.closed or stop.has_cancelled_block or run.root.strand in stop.told


def aborted_error(work: Work) -> Exception | None:
    return next((run.stop.error(run.options.id) for run in work.runs if run.stop is not None), None)


def queue(job: Job, executor: object) -> None:
    scope = job.scope
    run = scope.run
    # A wait that begins once the stall has been found does not excuse it.
    is_stalled = run.needs_slow_path and scope.last + scope.idle <= run.clock()
    if scope is not NOWHERE and not is_stalled:
        pool = run.holder.pools.get(id(executor))
        if pool is None or pool.executor() is not executor:
            pool = run.holder.pools[id(executor)] = Pool(executor)
        job.pool, job.queued_at = pool, run.clock()
        pool.jobs[job] = None
    job.record()


def thread_pool_submit(submit: Function) -> Function:
    @functools.wraps(submit)
    def hooked(self: Any, fn: Function, /, *args: Any, **kwargs: Any) -> Any:
        # `is_outside`, without the call: every submit in the process comes through here.
        if current_scope() is NOWHERE and carried_owner() is None and not open_generators:
            # Passing on arguments costs as much again as this wrapper, even if there are none.
            if kwargs:
                return submit(self, fn, *args, **kwargs)
            return submit(self, fn, *args) if args else submit(self, fn)
        job = new_work(Job)
        # Python 3.14's pool of interpreters pickles its jobs.
        if job is None or type(self).__name__ == "InterpreterPoolExecutor":
            return submit(self, fn, *args, **kwargs)
        queue(job, self)
        try:
            job.future = future = submit(self, run_work, job, fn, args, kwargs)
        except BaseException:
            job.end()
            raise
        if job.has_ended:
            job.future = None
        return future

    return hooked


def gevent_pool_spawn(spawn: Function) -> Function:
    @functools.wraps(spawn)
    def hooked(self: Any, func: Function, *args: Any, **kwargs: Any) -> Any:
        if (job := new_work(Job)) is None:
            return spawn(self, func, *args, **kwargs)
        # The pool may start a thread, and a greenlet that minds it.
        with for_nobody():
            result = spawn(self, functools.partial(_run_quietly, job, func), *args, **kwargs)
        job.executor = self
        job.record()
        return result

    return hooked


def _run_quietly(job: Job, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return run_job(job, function, *args, **kwargs)
    except (Abort, SessionAborted, StepStalled) as error:
        # gevent prints any other exception that leaves a job.
        raise greenlets.quiet(Abort)() if aborted_error(job) else error from None


def anyio_job(run_sync: Function) -> Function:
    async def recorded(job: Job, backend: Any, func: Function, *args: Any, **kwargs: Any) -> Any:
        limiter = kwargs.get("limiter") or (args[2:] and args[2])
        queue(job, pools.real_limiter(limiter) or backend.current_default_thread_limiter())
        try:
            return await run_sync(backend, functools.partial(run_job, job, func), *args, **kwargs)
        finally:
            job.is_given_up = True
            if job.began_at is None:
                # anyio drops a job whose caller has gone, unless a thread is just taking it.
                job.is_dropped = True
                job.end()

    @functools.wraps(run_sync)
    def hooked(backend: Any, func: Function, *args: Any, **kwargs: Any) -> Any:
        job = new_work(Job)
        if job is None:
            return run_sync(backend, func, *args, **kwargs)
        return recorded(job, backend, func, *args, **kwargs)

    return hooked


def thread_start(start: Function) -> Function:
    @functools.wraps(start)
    def hooked(self: threading.Thread, *args: Any, **kwargs: Any) -> Any:
        if is_outside():
            return start(self, *args, **kwargs)
        work = None if _serves_everyone(self) or self.ident is not None else new_work(Thread)
        if work is not None:
            _wrap_run(self, work)
        # Under gevent, starting the thread spawns a greenlet, which is not more work.
        try:
            with for_nobody():
                return start(self, *args, **kwargs)
        except Exception:
            if work is not None:
                work.end()
            raise

    return hooked


def _serves_everyone(thread: threading.Thread) -> bool:
    module = module_run_by(thread)
    return module.startswith(_SERVING_MODULES) or thread.name.startswith(THREAD_PREFIX)


def _wrap_run(thread: threading.Thread, work: Thread) -> None:
    original, names = thread.run, vars(thread)
    was_set = "run" in names

    # Sentry's wrapper passes the thread to what it takes for an unbound method.
    def run(*_: object) -> None:
        if names.get("run") is run:
            del names["run"]
            if was_set:
                names["run"] = original
        try:
            run_work(work, original, (), {})
        except Abort:
            # A thread that an abort has ended is no failure for `threading.excepthook`.
            if not any(each.stop for each in work.runs):
                raise

    names["run"] = run
    work.reference = weakref.ref(thread)
    work.record()


def greenlet_spawned(greenlet: Any) -> None:
    if not is_outside() and (work := new_work(Thread)) is not None:
        work.kind, work.reference = "greenlet", weakref.ref(greenlet)
        work.strand = greenlets.note_gevents(greenlet)
        greenlets.context_of(greenlet).run(carried.set, work)
        work.record()
