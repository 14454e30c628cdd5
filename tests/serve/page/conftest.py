import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = os.environ.get("CHROMIUM") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
PHONE_VIEWPORT = {"width": 320, "height": 640}
expect.set_options(timeout=30_000)

# The elements of the open view that extend past the viewport, and the containers that scroll horizontally.
FIND_OVERFLOW = """() => [...document.querySelectorAll("body, header, header *, .view, .view *")]
  .filter((element) => element.checkVisibility() && !element.closest("svg, option"))
  .filter((element) => element.getBoundingClientRect().right > innerWidth + 0.5
    || element.getBoundingClientRect().left < 0
    || getComputedStyle(element).overflowX === "auto" && element.scrollWidth > element.clientWidth)
  .map((element) => element.outerHTML.slice(0, 80))"""


class Tab:
    """A page, with the actions that tests repeat."""

    def __init__(self, page):
        self.page, self.view = page, page.get_by_role("tabpanel")
        self.error = self.view.get_by_role("alert")

    def open_view(self, name):
        self.page.get_by_role("tab", name=name).click()

    def get_field(self, label):
        return self.view.get_by_label(label, exact=True)

    def get_button(self, name):
        return self.view.get_by_role("button", name=name, exact=True)

    def submit_text(self, label, text):
        self.get_field(label).fill(text)
        self.get_field(label).press("Enter")

    def wait_until_idle(self):
        expect(self.view.locator(".workspace")).to_have_attribute("aria-busy", "false")

    def reload_page(self):
        self.page.reload()
        expect(self.view).to_be_visible()

    def open_library(self):
        if self.get_button("New and saved").get_attribute("aria-expanded") == "false":
            self.get_button("New and saved").click()
        return self.view.get_by_role("navigation")

    def read_rows(self):
        self.wait_until_idle()
        return self.view.locator(".rows textarea").evaluate_all("fields => fields.map((field) => field.value)")

    def download_file(self, button_name):
        with self.page.expect_download() as download_info:
            self.get_button(button_name).click()
        return Path(download_info.value.path())

    def copy_text(self):
        self.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        self.get_button("Copy").click()
        expect(self.get_button("Copied")).to_be_visible()
        return self.page.evaluate("navigator.clipboard.readText()")

    def override_think_fields(self, **fields):
        """Add `fields` to each later request to /api/think, and replace its random seed with 0, 1, and so on."""
        seeds = itertools.count()

        def continue_request(route):
            route.continue_(post_data=json.dumps(route.request.post_data_json | fields | {"seed": next(seeds)}))

        self.page.route("**/api/think", continue_request)

    def hold_requests(self, pattern):
        """Leave the requests that match `pattern` pending. Return a function that sends them."""
        routes = []
        self.page.route(pattern, lambda route: routes.append(route))

        def release_requests():
            while not routes:
                self.page.evaluate("0")  # dispatches the route handlers
            routes.pop().fallback()

        return release_requests


@pytest.fixture(scope="package")
def browser_context():
    """One profile for all tests, since creating one takes longer than most of them."""
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH, nor named in CHROMIUM")
    with sync_playwright() as playwright:
        arguments = ["--disable-quic", "--no-proxy-server", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)
        context = browser.new_context(viewport=PHONE_VIEWPORT, reduced_motion="reduce")
        context.new_page()  # keeps the window open between tests
        yield context


@pytest.fixture
def open_tab(browser_context, server):
    """Open phone-sized tabs, with no saved data.

    The test then fails on a script error, a violation of the policy, an external request, parsed markup or overflow.
    """
    pages, violations = [], []

    def open_page(view="chat", url=server.url, script="", query=f"?token={server.token}"):
        pages.append(page := browser_context.new_page())
        page.add_init_script(script)
        page.on("pageerror", lambda error: violations.append(error.stack))
        page.on("console", lambda message: "Content Security" in message.text and violations.append(message.text))
        page.on("request", lambda request: request.url.startswith(url) or violations.append(request.url))
        with page.expect_response("**/v1/models") as response_info:
            page.goto(f"{url}/{query}#{view}")
        if response_info.value.ok:
            expect(Tab(page).get_field("Model")).to_be_visible()
        return Tab(page)

    yield open_page
    results = [page.evaluate(f"[window.ran, document.images.length, ({FIND_OVERFLOW})()]") for page in pages]
    for page in pages:
        page.close()
    session = browser_context.new_cdp_session(browser_context.pages[0])
    session.send("Storage.clearDataForOrigin", {"origin": server.url, "storageTypes": "indexeddb,local_storage"})
    assert results == [[None, 0, []]] * len(pages)
    assert not violations
