"""What a guarded call costs its session."""

from agents_sdk._errors import SessionAborted
from agents_sdk._model.budget import Amounts, gauges
from agents_sdk._model.run import Run, current
from agents_sdk._session.spending import refund, spend


class Charges:
    def __init__(self, run: Run, cost: Amounts) -> None:
        self._run = run
        self._cost = cost

    def check(self) -> None:
        """Aborts now, and not after a wait or a refusal, if an attempt cannot be paid for."""
        self._refuse_stray()
        if any(
            gauge.is_over
            for run in self._run.lineage()
            if run.options.budget and not run.options.observe
            for gauge in gauges(run.options.budget, run.spending.spent.plus(self._cost))
        ):
            # If this returns, the call is shielded, or clean-up. Its attempts will pay.
            refund(self.pay(), self._cost)

    def pay(self) -> list[Run]:
        """Returns who paid. An attempt that the abort prevents costs nothing."""
        self._refuse_stray()
        scope = self._run.scope_in(current.get()) or self._run.root
        payers = spend(scope, self._cost, is_advance=True)
        try:
            self._refuse_stray()  # The block may have ended meanwhile.
        except SessionAborted:
            refund(payers, self._cost)
            raise
        return payers

    def _refuse_stray(self) -> None:
        """A task that outlives the block, as `gather` leaves them, must not spend on for ever."""
        for run in self._run.lineage():
            if run.closed and (stop := run.stop) and stop.reason == "budget_exhausted":
                raise SessionAborted(
                    run.options.id, stop.reason, stop.step, stop.stuck_at, stop.incident_id
                )
