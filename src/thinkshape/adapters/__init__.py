"""Our rewards, in the form that other trainers call."""
