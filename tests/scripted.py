"""A model whose replies are given in advance."""

from thinkshape.core.types import Completion


class Scripted:
    """A reply that is an exception is raised."""

    def __init__(self, *replies):
        self._replies = iter(replies)
        self.requests = []

    @property
    def prompts(self):
        return ["\n".join(message["content"] for message in request.messages) for request in self.requests]

    def generate(self, requests):
        self.requests += requests
        replies = [next(self._replies) for _ in requests]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return [Completion.of(reply) for reply in replies]
