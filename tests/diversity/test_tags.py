import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import public_file, read_jsonl

from thinkshape.core.tags import (
    CANDIDATE,
    MOST_LEVELS,
    TRANSITION,
    Span,
    can_wrap,
    count_openings,
    insert_tags,
    read_tags,
    strip_tags,
    untag,
)

plain_text = st.lists(st.sampled_from(["{", "}", "\\", "a", " ", r"\frac{1}{2}", r"\{"]), max_size=12).map(
    "".join
)


@pytest.mark.parametrize(
    ("text", "contents", "stripped"),
    [
        (r"\possibleAnswer{\frac{1}{2^{3}}}.", [r"\frac{1}{2^{3}}"], r"\frac{1}{2^{3}}."),
        (r"\possibleAnswer{\{1, 2} and \thoughtchange{a \} b}", [r"\{1, 2", r"a \} b"], r"\{1, 2 and a \} b"),
        (r"\possibleAnswer{a \\} b", [r"a \\"], r"a \\ b"),
        (r"\thoughtchange{Or \possibleAnswer{7}}", [r"Or \possibleAnswer{7}", "7"], "Or 7"),
        (
            r"\boxed{\possibleAnswer{7}} \possibleAnswer{\boxed{8}}",
            ["7", r"\boxed{8}"],
            r"\boxed{7} \boxed{8}",
        ),
        (r"\possibleAnswer{3 then \possibleAnswer{4} \thoughtchange{Or}", ["4", "Or"], "3 then 4 Or"),
        (r"} { \possibleAnswer{} }}", [""], "} {  }}"),
        (r"\possibleanswer{1} \possibleAnswer 2", [], r"\possibleanswer{1} \possibleAnswer 2"),
    ],
)
def test_reading_and_stripping(text, contents, stripped):
    tags = read_tags(text)
    assert [tag.content for tag in tags] == contents
    assert all(text[tag.start : tag.end] == f"\\{tag.name}{{{tag.content}}}" for tag in tags)
    assert strip_tags(text) == stripped


def test_deep_nesting_is_counted_in_full_and_copied_in_part():
    text = r"\possibleAnswer{" * 10_000 + "7" + "}" * 10_000
    tags = read_tags(text)
    assert len(tags) == 10_000
    assert sum(bool(tag.content) for tag in tags) == MOST_LEVELS + 1
    assert strip_tags(text) == "7"


@given(
    plain_text,
    st.lists(st.integers(0, 30), max_size=8, unique=True),
    st.sampled_from([CANDIDATE, TRANSITION]),
)
def test_inserted_tags_read_back_as_their_spans(text, cuts, name):
    cuts.sort()
    spans = [span for span in map(Span, [name] * 4, cuts[::2], cuts[1::2]) if can_wrap(text, span)]
    assert untag(insert_tags(text, spans)) == (text, spans)


def test_spans_may_nest_and_touch_but_not_cross_or_split_braces():
    spans = [Span(CANDIDATE, 3, 4), Span(TRANSITION, 0, 4), Span(CANDIDATE, 4, 7)]
    assert insert_tags("Or 7{8}", spans) == r"\thoughtchange{Or \possibleAnswer{7}}\possibleAnswer{{8}}"
    for bad in (Span(CANDIDATE, 3, 7), Span(CANDIDATE, 4, 6)):
        with pytest.raises(ValueError, match="cannot be tagged"):
            insert_tags("Or 7{8}", [Span(TRANSITION, 0, 4), bad])


@pytest.mark.parametrize("name", ["gsm8k", "sft"])
def test_real_traces_are_rebuilt_from_their_spans(name):
    texts = [row["response"] for row in read_jsonl(public_file(f"traces/disco_tagged_{name}.jsonl"))]
    closed = [text for text in texts if len(read_tags(text)) == count_openings(text)]
    assert len(closed) > 0.9 * len(texts)
    assert [text for text in closed if insert_tags(*untag(text)) != text] == []
