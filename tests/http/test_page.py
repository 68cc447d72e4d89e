import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.broker import require

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    require("chromium", "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"]
        )
        yield browser.new_page()
        browser.close()


def test_the_page_is_live_and_shows_a_label_as_text(page, serve, service, hostile_label):
    server, requested, errors = serve("s3cret"), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(server.url)

    service.stats.lag = {"events/0": 1200, "events/1": 34}
    expect(page.locator(".tiles")).to_contain_text("Lag1,234")
    curve = page.get_by_role("img", name="Quality").locator("polyline").first
    expect(curve).to_have_attribute("points", re.compile(r"\d,\d.* \d"))

    page.get_by_label("Text").fill("a loud woof")
    page.get_by_role("button", name="Predict").click()
    expect(page.get_by_role("status")).to_contain_text("token")
    page.get_by_label("Token").fill("s3cret")
    page.get_by_role("button", name="Predict").click()
    first = page.locator("#answer tbody tr").first
    expect(first.locator("td").first).to_have_text(hostile_label)
    expect(first.locator("code").first).to_have_text("woof")
    assert page.locator("#answer img, #answer b").count() == 0
    assert page.title() == "streamxml"

    server.close()
    expect(page.locator("#offline")).to_be_visible()
    assert not errors
    assert all(url.startswith(server.url) for url in requested)
