"""The pages in headless Chromium, found on the PATH or named by BACKPASS_CHROMIUM."""

import os
import shutil

import polars as pl
import pytest

import backpass as bp
from backpass import explain
from backpass.explain.lessons import EXAMPLES

PHONE = {"width": 360, "height": 740}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    path = os.environ.get("BACKPASS_CHROMIUM") or next(filter(None, found), None)
    if path is None:
        pytest.skip("install Chromium, or name it in BACKPASS_CHROMIUM, to test the pages")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page offline. It must raise no error and ask for nothing."""
    context, troubles = browser.new_context(offline=True), []

    def visit(made):
        made.save(tmp_path / "page.html")
        page = context.new_page()
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda asked: asked.url.startswith("file:") or troubles.append(asked))
        page.clock.install()
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield visit
    context.close()
    assert troubles == []


def results(page):
    texts = page.locator(".step:visible .working .line b").all_inner_texts()
    return [float(text[2:].replace("\N{MINUS SIGN}", "-")) for text in texts]


def title(page):
    return page.locator(".step:visible h2").inner_text()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_mazur_s_page_has_the_published_numbers(visit):
    page, seen = visit(explain.show("mazur")), []
    while page.is_enabled("#next"):
        page.click("#next")
        seen.append(results(page))
    _, outputs, cost, *_, update, trained = seen
    assert outputs[1::2] == [0.75136507, 0.77292847]
    assert cost == [0.298371108760]
    assert update[:4] == [0.14978072, 0.19956143, 0.24975114, 0.29950229]
    assert update[4:8] == [0.35891648, 0.40866619, 0.51130127, 0.56137012]
    assert update[8:] == [0.298371108760, 0.291027773694]
    assert trained == [0.01591362, 0.98406427, 3.510187783e-5]


def test_xor_s_page_ends_at_the_handbook_s_error(visit):
    page = visit(explain.show("xor"))
    page.keyboard.press("End")
    assert 2 * results(page)[-1] == pytest.approx(0.0397644, abs=1e-7)


def test_keys_play_and_pause(visit):
    page = visit(explain.show("small"))
    for key, step in [("ArrowRight", 2), ("End", 10), ("ArrowLeft", 9), ("Home", 1), ("Space", 2)]:
        page.keyboard.press(key)
        assert f"{step}\xa0of" in title(page)
    page.clock.run_for(7100)
    page.get_by_role("button", name="Pause").click()
    page.clock.run_for(20_000)
    assert "4\xa0of" in title(page)


def test_a_weight_shows_its_chain_of_factors(visit):
    page = visit(explain.show("mazur"))
    page.locator(".step:visible .weight").first.hover()
    chain = page.locator(".step:visible .chain").inner_text()
    for number in ("0.00043856773", "0.2413", "0.000668396", "0.000229828"):
        assert number in chain


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_step_fits_a_phone(visit, example):
    page = visit(explain.show(example))
    page.set_viewport_size(PHONE)
    for _ in range(page.locator(".step").count()):
        assert fits(page) and "nan" not in page.locator(".step:visible").inner_text().split()
        page.keyboard.press("ArrowRight")


def test_the_report_keeps_names_as_text_and_fits_a_phone(visit, loans):
    column, label, category = "<b>$in_come$</b>", "</svg><script>oops()</script>", "<img src=x>"
    table = loans.select(pl.col("home").replace("own", category), pl.col("income").alias(column))
    labels = loans["granted"].replace("yes", label)
    model = bp.Classifier(layers=[8], random_state=0).fit(table, labels)
    page = visit(explain.report(model, table, labels, title="</title><i>loans"))
    page.set_viewport_size(PHONE)
    assert page.locator("script, img").count() == 0 and fits(page)
    assert page.title() == "</title><i>loans"
    assert {column, category} <= set(page.locator("#sensitivity svg text").all_text_contents())
    assert label in page.inner_text("#rules") and label in page.inner_text("#scores")
    assert page.is_visible("#learning svg") and page.is_visible("#health table")
