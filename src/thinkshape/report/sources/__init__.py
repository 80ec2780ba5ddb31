"""From a run, or from files of outputs, to the subject of a report."""
