"""Outputs that are all right, for tests to spoil."""


def rows(n, tokens, **changes):
    return [
        {
            "question": f"What is {i} + 0?",
            "answer": i,
            "completion": f"\\boxed{{{i}}}",
            "tokens": tokens + i % 9,
        }
        | changes
        for i in range(n)
    ]


def without(key, given):
    return [{name: value for name, value in row.items() if name != key} for row in given]
