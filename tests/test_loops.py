import json
import random

import pytest
from support import cases, public_file, read_jsonl

from thinkshape.core.loops import LoopWatcher, is_looping, loop_onset


def fresh(length, seed=0):
    return "".join(random.Random(seed).choices("abcdefg 数问题答", k=length))


@pytest.mark.parametrize("case", cases("loops"), ids=lambda case: case["id"])
def test_shared_case(case):
    assert is_looping(case["completion"]) is case["is_loop"], case["why"]


def test_real_loops_are_found_and_finished_traces_are_not():
    loops, finished = (
        [is_looping(row["response"]) for row in read_jsonl(public_file(f"traces/{name}.jsonl.gz"))]
        for name in ("overflow_loops", "math_gsm8k_traces")
    )
    assert (len(loops), len(finished)) == (62, 216)
    assert all(loops) and not any(finished)


@pytest.mark.parametrize("period", [1, 7, 50, 333, 2000])
def test_a_loop_is_found_while_it_is_being_written(period):
    text = fresh(500) + fresh(period, seed=1) * (12_000 // period)
    assert not is_looping(text[: 500 + period])
    assert is_looping(start := text[: 500 + 4 * period + 750])
    assert is_looping(start + fresh(2000, seed=2))


@pytest.mark.parametrize("length", [100, 1000, 5000])
def test_quoting_a_question_of_any_length_between_steps_is_no_loop(length):
    assert not is_looping("".join(fresh(length) + fresh(80, seed) for seed in range(1, 10)))


def test_a_copied_draft_and_regular_data_are_no_loop():
    assert not is_looping(f"<think>{fresh(3000)}</think>{fresh(3000)}")
    rows = [
        {"id": number, "status": "delivered", "warehouse": "north", "paid": True} for number in range(200)
    ]
    assert not is_looping(json.dumps(rows, indent=2))


def test_tables_code_and_lists_of_few_labels_are_no_loop():
    labels = random.Random(0).choices(["positive", "negative", "neutral"], k=100)
    same_fields = {f"field_{name}": None for name in "abcdefghijklmnopqrstuvwxyz"}
    texts = [
        json.dumps(labels),
        json.dumps([{"label": label} for label in labels], indent=2),
        json.dumps([{"id": number} | same_fields for number in range(40)], indent=4),
        "".join(f"| {number:<40} | {label:<40} |\n" for number, label in enumerate(labels)),
        "".join(f"def test_{n}(client):\n    assert client.get('/items/{n}').ok\n\n" for n in range(60)),
        "".join(f"Try {n}. It is no multiple of seven, so go on to the next.\n" for n in range(99) if n % 7),
    ]
    assert [text[:40] for text in texts if is_looping(text)] == []


def test_the_onset_keeps_one_round_however_the_text_is_divided():
    text, chance = fresh(1500) + fresh(300, seed=1) * 20, random.Random(0)
    assert 1800 <= loop_onset(text) < 1900
    watcher, at = LoopWatcher(), 0
    while not watcher.add(text[at : (at := at + chance.randrange(1, 9))]):
        assert at < len(text)
    assert watcher.onset == loop_onset(text)


def test_near_repeats_are_a_loop_unless_they_work_through_numbered_cases():
    words = ["".join(random.Random(seed).choices("abcdefgh", k=6)) for seed in range(400)]
    line = "Or it may be a {} of some kind, but with no definition I cannot tell what it is.\n"
    assert is_looping("".join(map(line.format, words)))
    assert not is_looping("".join(map(line.format, range(400))))
