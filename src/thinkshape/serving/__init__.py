"""An OpenAI-compatible proxy that applies a policy.

`app` takes a request, and `exchange` answers it in a thread of its own. There the policy's decoding writes
over a `relay`, which calls the `upstream` server with the client's body and shows its `reply` as it comes.
"""
