"""The failures that are part of the interface."""


class UserError(ValueError):
    """A mistake in the user's input. The message names the file, row or key, and the cure."""


class Rejected(Exception):
    """A problem that cannot become a training row.

    `reason` is a short fixed phrase, so that rejections can be counted; `detail` is about this row.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason = reason
        self.detail = detail
