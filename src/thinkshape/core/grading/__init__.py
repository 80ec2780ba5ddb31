"""Whether a completion reaches the reference answer."""

from thinkshape.core.grading.verdict import check_reference, grade, judge

__all__ = ["check_reference", "grade", "judge"]
