"""Drive the upload page in a real browser."""

import io
import json
import zipfile
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

TIMEOUT_MS = 90_000
_RETRY_TIMEOUT_MS = 3_000
expect.set_options(timeout=TIMEOUT_MS)


def _to_bytes(content):
    return content.encode() if isinstance(content, str) else content


class PageDriver:
    """A page object with its own browser context, and so its own cookies and storage."""

    def __init__(self, browser, address):
        context = browser.new_context(viewport={"width": 1360, "height": 1000})
        context.set_default_timeout(TIMEOUT_MS)
        self.hosts = set()
        context.on("request", lambda request: self.hosts.add(urlsplit(request.url).hostname))
        self.page = context.new_page()
        self.page.goto(address)
        self.report = self.page.frame_locator("iframe")
        self.files = self.page.locator(".file b")
        self.error = self.page.locator(".problem")

    def click(self, text):
        self.page.get_by_text(text, exact=True).click()

    def upload(self, files, slot=None):
        """`files` maps names to text or bytes."""
        container = self.page.locator(f".st-key-slot-{slot}") if slot else self.page
        container.locator("input[type=file]").first.set_input_files(
            [
                {"name": name, "mimeType": "text/csv", "buffer": _to_bytes(content)}
                for name, content in files.items()
            ]
        )
        for name, content in files.items():
            size = f"{len(_to_bytes(content)):,} byte" if slot != "data" else ""
            expect(container.locator(".file", has_text=f"{name}{size}")).to_be_visible()
        self.wait_until_idle()

    def wait_until_idle(self):
        expect(self.page.get_by_test_id("stApp")).to_have_attribute(
            "data-test-script-state", "notRunning"
        )

    def choose_data_set(self):
        self.click("I have a data set")
        expect(self.page.get_by_role("button", name="Train and compare")).to_be_visible()
        self.wait_until_idle()

    def apply_fix(self, text):
        self.page.locator("[class*=st-key-fix-]", has_text=text).get_by_role("button").click()

    def choose(self, label, option):
        entry = self.page.get_by_role("option", name=option, exact=True)
        self._open_dropdown(self.page.get_by_role("combobox", name=label), entry)
        entry.click()
        self.page.locator("h1").click()  # Closes a multiselect dropdown.
        self.wait_until_idle()

    def _open_dropdown(self, box, entry):
        """Retry until `entry` is visible: a late scroll event closes an open dropdown."""
        for _ in range(TIMEOUT_MS // _RETRY_TIMEOUT_MS):
            box.click()
            with suppress(PlaywrightTimeout):
                entry.click(
                    trial=True, timeout=_RETRY_TIMEOUT_MS
                )  # Waits until the entry is stable.
                if entry.is_visible():
                    return
        raise AssertionError(f"{entry} is not offered")

    def click_button(self, button):
        self.page.get_by_role("button", name=button, exact=True).click()

    def read_counts(self):
        """Return each classifier's ShineThrough and Occlusion counts from the leaderboard."""
        rows = self.report.locator("#leaderboard tbody tr")
        rows.first.wait_for()
        cells = [row.locator("th, td").all_inner_texts() for row in rows.all()]
        return {row[0]: (int(row[2]), int(row[4])) for row in cells}

    def download(self, button):
        with self.page.expect_download() as started:
            self.page.get_by_role("button", name=button).click()
        return started.value

    def download_scores(self):
        content = self.download("Charts and tables").path().read_bytes()
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            assert archive.read("shinethrough.png").startswith(b"\x89PNG")
            return json.loads(archive.read("scores.json"))
