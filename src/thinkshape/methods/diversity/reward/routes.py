"""The routes to the answer that have been taken, so that none counts twice."""

from typing import Literal

from thinkshape.methods.diversity.reward.ledger import Derivation


class Routes:
    """Each method notes a route, and says whether it counts."""

    def __init__(self, answer_is_given: bool) -> None:
        self.reached = False
        self._answer_is_given = answer_is_given
        self._derivations: dict[int, list[Derivation]] = {}
        self._used: set[str] = set()

    def repeats(self, derivation: Derivation) -> bool:
        return derivation.sources in self._derivations

    def derive(self, derivation: Derivation) -> bool:
        """A derivation that confirms another must be sound, and start from other numbers or regroup them."""
        is_circular = derivation.uses_answer and not self._answer_is_given
        if is_circular or (self.reached and not derivation.sound):
            return False
        # Any answer can be fitted from a few of the problem's numbers.
        first = next((twins[0] for twins in self._derivations.values()), None)
        if first and derivation.givens and not derivation.on_trust:
            if not derivation.covers(first):
                return False
            if first.givens and not (first.sound and (first.on_trust or first.covers(derivation))):
                # The first was the fitted one. This takes its place, and so confirms nothing.
                self._derivations = {derivation.sources: [derivation]}
                return False
        twins = self._derivations.setdefault(derivation.sources, [])
        if len(twins) > 1 or (twins and not derivation.regroups(twins[0])):
            return False
        twins.append(derivation)
        if derivation.on_trust:
            return self.once("argument")
        self.reached = True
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
