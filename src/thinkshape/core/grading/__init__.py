"""Whether a completion reaches the reference answer."""

from thinkshape.core.grading.verdict import check_reference, grade, has_reference, judge

__all__ = ["check_reference", "grade", "has_reference", "judge"]
