"""What a problem's worked solution says about the routes to its answer."""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from thinkshape.core.tags import strip_tags
from thinkshape.core.types import Problem
from thinkshape.methods.diversity.reward.ledger import Derivation
from thinkshape.methods.diversity.reward.legs import Leg
from thinkshape.methods.diversity.reward.progress import Reader
from thinkshape.methods.diversity.reward.values import Value
from thinkshape.methods.plain import CALCULATOR_NOTE


@dataclass(frozen=True)
class Reference:
    """`facts` are the numbers that it takes without deriving them, such as the weeks in a year."""

    facts: frozenset[Fraction]
    derivation: Derivation | None


@lru_cache(maxsize=1024)
def read_reference(problem: Problem) -> Reference:
    leg = Leg.read(CALCULATOR_NOTE.sub("", strip_tags(problem.trace or "")), [])
    facts = frozenset(leg.operands - {abs(found.value) for found in leg.calculations if found.holds})
    reader = Reader(problem, Value.read(problem, problem.answer), facts, None)
    reader.follow(leg, [])
    # A step on the way can give the answer's value by chance.
    solid = (derivation for derivation in reader.derivations if derivation.is_solid)
    return Reference(facts, max(solid, key=lambda derivation: len(derivation.shifts), default=None))
