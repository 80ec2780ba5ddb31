"""The search for a policy: the cheapest decoding of each group that is shown to keep its accuracy."""
