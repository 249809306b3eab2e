"""A process's accounts in one store. Spending does no I/O, so a thread saves it soon after."""

import os
import threading
from contextlib import suppress

from agents_sdk._model.run import Run
from agents_sdk._util.callback_threads import CallbackThreads, logger
from agents_sdk.workflow._checkpoints.account import Account
from agents_sdk.workflow._checkpoints.services import Service
from agents_sdk.workflow._checkpoints.store import Store
from agents_sdk.workflow._errors import CheckpointError

SAVE_SECONDS = 0.25
CLOSE_SECONDS_MAX = 3.0
_RETRY_SECONDS = 5.0
_BATCH = 100


class Accounts:
    _pid: int
    _is_saving: bool

    def __init__(self, store: Store) -> None:
        self._store = store
        self._start_afresh()

    def of(self, run: Run, service: Service) -> list[Account]:
        """Of the run and those around it that have a budget, and an id that can come again.

        The innermost is first, which is the order in which every transaction locks them.
        """
        if self._pid != os.getpid():
            self._start_afresh()
        # One that has the id of a session around it is part of that one's account.
        runs = {each.options.id: each for each in run.lineage() if _is_resumable(each)}
        accounts = [
            self.by_run.setdefault(each.id, Account(each, service))
            for each in sorted(runs.values(), key=_lock_order)
        ]
        if accounts and not self._is_saving:
            self._saver.submit(self._keep_saving)
        return accounts

    def close(self) -> None:
        """It may run at exit, when no thread can be started. The saver is running already."""
        if self._pid == os.getpid() and any(each.is_unsaved for each in list(self.by_run.values())):
            self._waiters.append(saved := threading.Event())
            self._hurry.set()
            saved.wait(CLOSE_SECONDS_MAX)

    def _start_afresh(self) -> None:
        self.by_run: dict[str, Account] = {}
        self._saver = CallbackThreads(1)
        self._is_saving = False
        self._hurry = threading.Event()
        self._waiters: list[threading.Event] = []
        self._pid = os.getpid()

    def _keep_saving(self) -> None:
        pause = SAVE_SECONDS
        while True:
            # Cleared before the look, so that an account which comes now starts another saver.
            self._is_saving = False
            if not (self.by_run or self._waiters):
                return
            self._is_saving = True
            self._hurry.wait(pause)
            self._hurry.clear()
            waiters = self._waiters[:]
            try:
                self._save()
                pause = SAVE_SECONDS
            except CheckpointError as error:
                if pause != _RETRY_SECONDS:
                    with suppress(Exception):  # The host's handler.
                        logger.warning("%s", error)
                pause = _RETRY_SECONDS
            for each in waiters:
                self._waiters.remove(each)
                each.set()

    def _save(self) -> None:
        accounts = list(self.by_run.values())
        unsaved = [each for each in accounts if each.is_unsaved]
        unsaved.sort(key=lambda each: _lock_order(each.run))
        try:
            while batch := unsaved[:_BATCH]:
                del unsaved[:_BATCH]
                for committed in self._store.transact_here(
                    lambda sql: [each.save(sql) for each in batch],
                    "Until it can, a session that resumes elsewhere misses the latest spending.",
                ):
                    committed()
        finally:
            for each in accounts:
                if each.run.closed and not each.is_unsaved:
                    del self.by_run[each.run.id]


def _is_resumable(run: Run) -> bool:
    request = run.session and run.session._request  # A parent that has ended has no session.
    return bool(run.options.budget and request and not request.is_id_generated and not run.closed)


def _lock_order(run: Run) -> tuple[int, str]:
    return -run.depth, run.options.id
