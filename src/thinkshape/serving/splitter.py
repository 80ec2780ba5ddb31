"""Thinking and reply in the text of /completions, as it arrives. There no parser of the server is at work."""

from thinkshape.core.formats import Format


class Splitter:
    def __init__(self, family: Format, is_thinking: bool, has_reply: bool) -> None:
        self._open, self._close = family.bare
        self._before_reply = tuple(filter(None, (self._open, self._close, family.reply_open.strip())))
        self._after_reply = family.reply_close
        self._is_thinking, self._has_reply, self._held = is_thinking, has_reply, ""

    def add(self, more: str) -> tuple[str, str]:
        """The new thinking and the new reply. What may be the start of a marker waits for the next piece."""
        text, thoughts = self._held + more, ""
        while not self._has_reply:
            if self._is_thinking:
                if self._close not in text:
                    return thoughts + self._before(self._close, text), ""
                more_thoughts, _, text = text.partition(self._close)
                thoughts += more_thoughts
            text = text.lstrip()
            marker = next(filter(text.startswith, self._before_reply), "")
            self._is_thinking, text = marker == self._open, text.removeprefix(marker)
            if not marker and any(each.startswith(text) for each in self._before_reply):
                self._held = text
                return thoughts, ""
            self._has_reply = not marker
        return thoughts, self._before(self._after_reply, text)

    def _before(self, marker: str, text: str) -> str:
        end = len(text) - max(size for size in range(len(marker) + 1) if text.endswith(marker[:size]))
        self._held = text[end:]
        return text[:end]
