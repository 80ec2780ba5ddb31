"""Tags chosen by a model. It quotes the places, and we find them, so the text cannot change."""

from thinkshape.methods.diversity.teacher.spans import model_spans, span_requests

__all__ = ["model_spans", "span_requests"]
