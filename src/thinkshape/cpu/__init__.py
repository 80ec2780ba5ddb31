"""The fast path on a CPU: no padding, and a prefix that several sequences share is computed once.
Its decoder also runs on a GPU.

The model's own code runs. Only its attention is redirected, by the layout that goes with the tokens.
"""
