"""Whether a completion reaches the reference answer."""

from thinkshape.core.grading.verdict import final_answer, grade, judge

__all__ = ["final_answer", "grade", "judge"]
