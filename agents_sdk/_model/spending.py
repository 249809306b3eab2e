"""The part of a run that counts what it has spent."""

from agents_sdk._model.budget import Amounts


class Spending:
    """Any thread may change it, while it holds `Holder.spending`. Reading needs no lock."""

    spent = Amounts()
    _warned: tuple[str, ...] = ()

    def add(self, amounts: Amounts) -> None:
        self.spent = self.spent.plus(amounts)

    def refund(self, amounts: Amounts) -> None:
        self.spent = self.spent.minus(amounts)

    def replace(self, amounts: Amounts) -> None:
        self.spent = amounts

    def is_first_warning(self, reason: str) -> bool:
        """True once for each reason."""
        if is_first := reason not in self._warned:
            self._warned += (reason,)
        return is_first
