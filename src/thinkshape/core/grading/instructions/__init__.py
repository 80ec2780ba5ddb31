"""IFEval (Zhou et al. 2023): whether a reply follows instructions that a program can check."""

from thinkshape.core.grading.instructions.reading import IDS, SETTINGS, read_instructions, without_padding
from thinkshape.core.grading.instructions.verdicts import follows_all, instruction_verdicts

__all__ = ["IDS", "SETTINGS", "follows_all", "instruction_verdicts", "read_instructions", "without_padding"]
