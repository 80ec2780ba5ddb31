"""The English names of numbers, for grading and for reading arithmetic."""

SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
).split()
TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_PARTS = ("half", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")

CARDINALS = {name: n for n, name in enumerate(SMALL)} | {name: 10 * n for n, name in enumerate(TENS, 2)}
DENOMINATORS = {name: n for n, name in enumerate(_PARTS, 2)} | {"quarter": 4}
SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
