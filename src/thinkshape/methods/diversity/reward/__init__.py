"""The guarded reward: which tags mark real routes to the answer."""
