"""The shapes of thinking: how each is taught, and how it is rewarded."""
