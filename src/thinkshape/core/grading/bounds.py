"""Bounds on the value of a closed form, by interval arithmetic. Each letter stands for one fixed number."""

import re
from typing import Any

from mpmath import iv

MAX_EXPONENT = 1000
MAX_TOKENS = 100

_TOKEN = re.compile(r"\d+(?:\.\d+)?|\\?[a-zA-Z]+|\S", re.ASCII)
_CLOSING = {"(": ")", "{": "}"}


class _Unread(Exception):
    """Notation that is not known here, or that has two readings."""


def bounds(text: str) -> Any:
    """An interval of mpmath's, real or complex, or None."""
    tokens = _TOKEN.findall(text)
    if len(tokens) > MAX_TOKENS or re.search(r"\d[eE][-+]?\d", text):  # 1e-5 has two readings.
        return None
    try:
        return _Reader(tokens).sum(until="")
    except (_Unread, ArithmeticError, ValueError):
        return None


def _is_letter(token: str) -> bool:
    return len(token) == 1 and token.isascii() and token.isalpha() and token != "d"  # dx is no product.


class _Reader:
    def __init__(self, tokens: list[str]) -> None:
        self._ahead = ["", *reversed(tokens)]
        self._last = ""

    def sum(self, until: str) -> Any:
        total = iv.mpf(0) if self._next in ("+", "-") else self._product()
        while (sign := self._take()) in ("+", "-"):
            total = total + self._product() if sign == "+" else total - self._product()
        if sign != until:
            raise _Unread
        return total

    def _product(self) -> Any:
        value, divided = self._power(), False
        while True:
            if self._next in ("*", "/", r"\cdot", r"\times"):
                divided = self._take() == "/"
            elif divided or not self._is_factor_next():  # 1/2x has two readings.
                return value
            value = value / self._power() if divided else value * self._power()

    def _is_factor_next(self) -> bool:
        if self._next == "(":
            return self._last == ")" or self._last[0].isdigit()  # f(x) is no product.
        return _is_letter(self._next) or self._next in (r"\pi", r"\sqrt")

    def _power(self) -> Any:
        base = self._atom()
        if self._next != "^":
            return base
        self._take()
        if len(self._next) != 1 or self._next == "(":  # 2^10 has two readings.
            raise _Unread
        return _raised(base, self._atom())

    def _atom(self) -> Any:
        token = self._take()
        if token in _CLOSING:
            return self.sum(until=_CLOSING[token])
        if token == r"\frac":
            return self._argument() / self._argument()
        if token == r"\sqrt":
            return _raised(self._argument(), iv.mpf(0.5))
        if token == r"\pi":
            return +iv.pi
        if _is_letter(token):
            letter = token.lower()
            return {"e": +iv.e, "i": iv.mpc(0, 1)}.get(letter, iv.sqrt(ord(letter)) / 7)
        if token.isascii() and token[:1].isdigit():
            return iv.mpf(token)
        raise _Unread

    def _argument(self) -> Any:
        if self._next != "{":
            raise _Unread
        return self._atom()

    @property
    def _next(self) -> str:
        return self._ahead[-1]

    def _take(self) -> str:
        self._last = self._ahead.pop() if self._next else ""
        return self._last


def _raised(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, iv.mpf) or not abs(exponent).b <= MAX_EXPONENT:
        raise _Unread
    if exponent.a == exponent.b == int(exponent.a):
        return base ** int(exponent.a)
    if not (isinstance(base, iv.mpf) and base.a > 0):  # Other roots have several values.
        raise _Unread
    return base**exponent
