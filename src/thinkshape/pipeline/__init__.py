"""The stages of a run, and the jobs behind the other commands."""
