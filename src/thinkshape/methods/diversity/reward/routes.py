"""The routes to the answer that have been taken, so that none counts twice."""

from typing import Literal

from thinkshape.methods.diversity.reward.ledger import Derivation


class Routes:
    """`derive` and `once` note a route, and say whether it counts.

    Derivations are held against `standard`: the reference solution's, or else the first solid one.
    """

    def __init__(self, answer_is_given: bool, givens: int, standard: Derivation | None) -> None:
        self.reached = False
        self._standard = standard
        self._answer_is_given, self._givens = answer_is_given, givens
        self._derivations: dict[int, list[Derivation]] = {}
        self._used: set[str] = set()

    def repeats(self, derivation: Derivation) -> bool:
        return derivation.sources in self._derivations

    def is_fitted(self, derivation: Derivation) -> bool:
        """Any answer can be reached by making up a number, or by combining a few of the problem's."""
        if not derivation.is_solid:
            return not derivation.sound
        if self._standard:
            return not (derivation.covers(self._standard) and derivation.agrees(self._standard))
        return 2 * len(derivation.shifts) < self._givens

    def derive(self, derivation: Derivation) -> bool:
        """A derivation that confirms another must start from other numbers, or regroup them."""
        is_circular = derivation.uses_answer and not self._answer_is_given
        if self.is_fitted(derivation) or (is_circular and (self.reached or derivation.on_trust)):
            return False
        twins = self._derivations.setdefault(derivation.sources, [])
        if len(twins) > 1 or (twins and not derivation.regroups(twins[0])):
            return False
        twins.append(derivation)
        if derivation.on_trust:
            return self.once("argument")
        self.reached, self._standard = True, self._standard or derivation
        return True

    def once(self, kind: Literal["check", "argument"]) -> bool:
        """Every step can be turned into a check, and an argument cannot be verified: each confirms once."""
        if not self.reached and kind == "argument":
            self.reached = True
            return True
        is_new = kind not in self._used
        self._used.add(kind)
        self.reached = True
        return is_new
