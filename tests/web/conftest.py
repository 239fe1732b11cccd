import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


@pytest.fixture
def open_page(chromium):
    """Opens pages, and fails the test if a script fails or anything is asked of another place."""
    faults, pages = [], []

    def opened(url, width=1280, **options):
        page = chromium.new_page(viewport={"width": width, "height": 900}, **options)
        home = url.rpartition("/")[0]
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on(
            "request",
            lambda asked: asked.url.startswith((home, "data:")) or faults.append(asked.url),
        )
        page.goto(url)
        pages.append(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert faults == []
