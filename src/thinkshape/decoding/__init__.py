"""Ways to get one completion from a model, each of which works with any model."""
