"""An OpenAI-compatible proxy that applies a policy."""
