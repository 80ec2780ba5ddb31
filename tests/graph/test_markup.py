import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinkshape.text import read_value
from thinkshape.text.markup import plain_text


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (r"\( \dfrac{x + 1}{2y} \leq \frac12 \)", "(x + 1)/(2y) ≤ 1/2"),
        (r"\frac{2}{3}x = 6 \div \frac{1}{2}", "(2/3)x = 6 / (1/2)"),
        (r"1\frac{1}{2} \text{ cups}", "1 1/2 cups"),
        (r"\sin\frac{\pi}{2} + \sqrt{x^2} + \sqrt{2}y + \sqrt{3}", "sin(π/2) + √(x^2) + √(2)y + √3"),
        (r"\$1{,}000 or $5 and $8, for $x$", "$1,000 or $5 and $8, for x"),
        (
            r"**Bold** and *slanted*, but 2**3, 2 ** 3 and a*b*c",
            "Bold and slanted, but 2**3, 2 ** 3 and a*b*c",
        ),
        (r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}", "[1, 2; 3, 4]"),
        ("So $ x = 4 $, but $ 5 and $ 8", "So x = 4, but $ 5 and $ 8"),
        ("9 $ - 5 $ = 4 $", "9 $ - 5 $ = 4 $"),
        (r"a = 1 \quad b = 90^\circ", "a = 1, b = 90°"),
        (r"\binom{8}{2} \in \left\{ 28 \right\}", r"\binom{8}{2} ∈ { 28 }"),
    ],
)
def test_plain_text(written, plain):
    assert plain_text(written) == plain


FORMS = [
    r"\frac{%s}{%s}",
    "%s + %s",
    "%s - %s",
    r"%s \times %s",
    r"%s \div %s",
    r"\left(%s\right)^2 \cdot %s",
]
EXPRESSIONS = st.recursive(
    st.integers(1, 30).map(str),
    lambda parts: st.builds(lambda form, *two: form % two, st.sampled_from(FORMS), parts, parts),
    max_leaves=6,
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(EXPRESSIONS)
def test_a_formula_keeps_its_value(latex):
    assert read_value(plain_text(latex)) == read_value(latex)
