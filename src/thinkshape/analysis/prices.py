"""What tokens cost, read as price lists quote it."""

import re
from typing import NamedTuple

from thinkshape.core.errors import UserError

MILLION = 1_000_000
# No provider asks so little for a million tokens, so it was meant for one.
LOWEST_BARE_PRICE = 0.001
_UNITS = {"token": 1, "k": 1000, "thousand": 1000, "1000": 1000, "m": MILLION, "million": MILLION}
_PRICE = re.compile(
    r"(?P<sign>[$€£¥₹]?) ?(?P<amount>(?:\d{1,9}(?:\.\d*)?|\.\d+)(?:e-\d\d?)?) ?(?P<late_sign>[$€£¥₹]?)"
    rf"(?: ?(?:/|per) ?(?:1 ?)?(?P<unit>{'|'.join(_UNITS)}) ?(?:tok|tokens?)?)?"
)


class Prices(NamedTuple):
    """For a million tokens. `sign` is that of the currency, if the user wrote one."""

    output: float | None = None
    prompt: float | None = None
    sign: str = ""

    @classmethod
    def read(cls, output: str | float | None, prompt: str | float | None) -> "Prices":
        if output is None:
            if prompt is not None:
                raise UserError("--prompt-price needs the price of output tokens too. Add --price.")
            return cls()
        price, sign = _per_million(output, "--price")
        prompt_price, prompt_sign = (None, "") if prompt is None else _per_million(prompt, "--prompt-price")
        if sign and prompt_sign and sign != prompt_sign:
            raise UserError(f"--price is in {sign} and --prompt-price in {prompt_sign}. Use one currency.")
        return cls(price, prompt_price, sign or prompt_sign)

    def money(self, amount: float) -> str:
        """With the digits that a small amount needs."""
        digits = next((digits for digits in range(2, 8) if amount >= 10 ** (1 - digits)), 2)
        return f"{self.sign}{amount:,.{digits}f}"


NO_PRICES = Prices()


def _per_million(quoted: str | float, flag: str) -> tuple[float, str]:
    if not (found := _PRICE.fullmatch(" ".join(str(quoted).lower().split()))):
        raise UserError(
            f"{flag} is {str(quoted)[:40]!r}. Give the price of a million tokens, such as 0.60, "
            "or name the unit, as in 0.0006/1K or 6e-7/token."
        )
    amount = float(found["amount"])
    if not found["unit"] and 0 < amount < LOWEST_BARE_PRICE:
        raise UserError(
            f"{flag} {amount:g} would be the price of a million tokens. "
            f"Name the unit: {amount:g}/token, {amount:g}/1K or {amount:g}/1M."
        )
    return amount * (MILLION // _UNITS[found["unit"] or "m"]), found["sign"] or found["late_sign"]
