"""The rule-based teacher, and the checks that the rows of every teacher pass."""
