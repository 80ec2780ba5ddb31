"""A verifier of one's own: a number is right if it is near the reference."""

import math
import re

import thinkshape as ts


class CloseEnough:
    answer_format = "Put the number in \\boxed{}."

    def __init__(self, tolerance: float = 0.01) -> None:
        self.tolerance = tolerance

    def verify(self, problem: ts.Problem, reply: str) -> bool:
        numbers = re.findall(r"\\boxed\{(-?\d+(?:\.\d+)?)\}", reply)
        reference = float(problem.answer.replace(",", ""))
        return bool(numbers) and math.isclose(float(numbers[-1]), reference, rel_tol=self.tolerance)
