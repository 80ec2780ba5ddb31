"""Finding an output among those of several models."""

from chromium import settled
from playwright.sync_api import expect
from support import public_file

import thinkshape as ts

NAMES = [f"an-organisation/A-Reasoning-Model-With-A-Long-Name-{size}B-Instruct-2507" for size in (1, 8, 32)]


def outputs():
    def row(model, n):
        thought, given = "A needle." if (model, n) == (1, 2) else "Hm.", 8 if (model, n) == (1, 0) else 7
        return {
            "id": f"m{model}-{n}",
            "model": NAMES[model],
            "team": "ab"[n % 2],
            "question": f"q{n}",
            "answer": 7,
            "completion": f"<think>{thought}</think>\\boxed{{{given}}}",
            "tokens": 900 if (model, n) == (1, 3) else 100 + 10 * n + model,
        }

    return [row(model, n) for model in range(3) for n in range(4)]


def listed(page):
    return settled(page).locator(".preview").all_text_contents()


def test_search_filters_and_order_reach_a_model_that_is_not_shown(report_of, visit):
    page = visit(report_of(outputs(), "--by", "team"))
    expect(page.locator(".outcome .id")).to_have_text(["m0-0", "m2-0"])
    for words, question, found in (("needle", "q2", "m1-2"), ("M1-1", "q1", "m1-1")):
        page.fill("#search", words)
        assert (listed(page), page.inner_text("#after .id")) == ([question], found)
    page.fill("#search", "")
    page.click("#filters >> text=Wrong")
    assert (listed(page), page.inner_text("#after .model span")) == (["q0"], NAMES[1])
    page.select_option("#after select", NAMES[2])
    assert (listed(page), page.inner_text("#after .id")) == (["q0"], "m2-0")
    page.click("#filters >> text=All")
    page.select_option("#order", "Longest first")
    assert (listed(page), page.inner_text("#after .id")) == (["q3", "q2", "q1", "q0"], "m1-3")
    page.select_option("#group", "a")
    assert listed(page) == ["q2", "q0"]
    page.click(".costliest button >> nth=0")
    assert (len(listed(page)), page.inner_text("#after .id")) == (4, "m1-3")


def test_long_names_are_whole_on_a_phone(report_of, visit):
    page = visit(report_of(outputs()), width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator(".names li")).to_have_text(NAMES)
    for name in page.locator(".model span, .bars b, .names li").all():
        assert name.evaluate("name => name.getBoundingClientRect().right") <= 360


def test_every_real_loop_is_found_and_its_fold_is_in_view(visit, tmp_path):
    page = visit(ts.report(public_file("traces/overflow_loops.jsonl.gz"), out=tmp_path / "r.html").path)
    expect(page.locator("#cause")).to_contain_text("loop (62)")
    page.click("#filters >> text=Loops")
    assert len(listed(page)) == 62
    in_view = """folds => folds.some(fold => {
        const [own, box] = [fold, fold.closest(".text")].map(each => each.getBoundingClientRect());
        return own.top >= box.top && own.bottom <= box.bottom;
    })"""
    for entry in page.locator(".entry").all()[::6]:
        page.locator("#problem .id").evaluate_all("ids => ids.forEach(id => id.remove())")
        entry.dispatch_event("click")
        page.wait_for_selector("#problem .id")
        assert page.locator(".fold").evaluate_all(in_view)
