"""Real Chromium, and a tab that remembers all that a page must never do."""

import json
import os
import shutil
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

_PROGRAMS = (os.environ.get("TUNERY_CHROMIUM", ""), "chromium-headless-shell", "chromium")
CHROMIUM = next(filter(None, map(shutil.which, _PROGRAMS)), None)
SHOTS = os.environ.get("CONSOLE_SHOTS")
"""A folder. Each check then runs light and dark, wide and at a phone's width, and saves what it saw."""
MARKUP = "<img src=x onerror=alert(1)></script><b id=injected>"
WIDE, PHONE = {"width": 1320, "height": 860}, {"width": 375, "height": 760}

_PATIENCE_MS = 120_000
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_SERIOUS = """async (enabled) => (await axe.run({
    resultTypes: ["violations"], preload: false, rules: { "color-contrast": { enabled } },
  })).violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .map(({ id, nodes }) => [id, nodes[0].html, nodes[0].failureSummary])"""


@contextmanager
def chromium():
    """Playwright keeps an event loop running on this thread, so it must not outlive the console's tests."""
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS))
        browser.close()


@cache
def _axe():
    return files("axe_playwright_python").joinpath("axe.min.js").read_text("utf-8")


class Tab:
    def __init__(self, browser, url, key=None):
        self.url, self.faults, self._excused = url, [], []
        self.context = browser.new_context(viewport=WIDE, reduced_motion="reduce")
        self.context.set_default_timeout(_PATIENCE_MS)
        if key:
            login = json.dumps(json.dumps({"key": key}))
            self.context.add_init_script(f"sessionStorage.setItem('tunery.login', {login})")
        self.page = page = self.context.new_page()
        self.main, self.keyboard = page.locator("main"), page.keyboard
        self._top = page.locator("dialog[open], body:not(:has(dialog[open])) main")
        page.on("console", lambda line: line.type in ("error", "warning") and self.faults.append(line.text))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("dialog", lambda box: self.faults.append(f"a script ran: {box.message}") or box.dismiss())
        own = (url, "data:", f"blob:{url}")
        self.context.on("request", lambda call: call.url.startswith(own) or self.faults.append(call.url))

    def open(self, path):
        """Always drawn anew, even if the address is the same."""
        if self.page.url.startswith(self.url):
            self.page.evaluate(
                "(path) => { history.pushState(null, '', path); dispatchEvent(new Event('hashchange')) }",
                f"#/{path}",
            )
        else:
            self.page.goto(f"{self.url}/#/{path}")
        self._wait_until_drawn()

    def _wait_until_drawn(self):
        self.page.locator("main[aria-busy=false]").wait_for()

    def excuse(self, *words):
        """Chromium itself logs each request that is refused, or that finds no server."""
        self._excused += words

    def sees(self, *texts, within="body"):
        for text in texts:
            expect(self.page.locator(within).first).to_contain_text(text, use_inner_text=True)

    def control(self, name, role="button"):
        return self._top.get_by_role(role, name=name, exact=True).first

    def reach(self, control):
        """With the Tab key alone."""
        control.wait_for()
        for _ in range(150):
            if control.evaluate("(element) => element === document.activeElement"):
                return
            self.keyboard.press("Tab")
        raise AssertionError(f"the keyboard cannot reach {control}")

    def press(self, name, role="button"):
        self.control(name, role).press("Enter")

    def field(self, label):
        return self._top.get_by_label(label, exact=True).first

    def submit(self, name):
        """Of a dialog, which then closes."""
        dialog = self.page.locator("dialog[open]").element_handle()
        self.press(name)
        dialog.wait_for_element_state("hidden")
        self._wait_until_drawn()

    def command(self):
        return self._top.locator(".code:has-text('The same on the command line') pre").text_content()

    def check(self, name, scheme=None):
        """Nothing is hard to use, runs off the screen, or was made from a user's markup.

        Contrast costs most, and every page has the same colours, so it is measured only for a `scheme`.
        The dark one is seen at a phone's width.
        """
        if not self.page.evaluate("'axe' in window"):
            self.context.new_cdp_session(self.page).send("Runtime.evaluate", {"expression": _axe()})
        looks = [(one, size) for one in ("light", "dark") for size in (WIDE, PHONE)]
        for colours, size in looks if SHOTS else [(scheme or "light", PHONE if scheme == "dark" else WIDE)]:
            self.page.emulate_media(color_scheme=colours)
            self.page.set_viewport_size(size)
            serious = self.page.evaluate(_SERIOUS, bool(SHOTS or scheme))
            assert not serious, (name, colours, size, serious)
            assert self.page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
            if SHOTS:
                file = Path(SHOTS, f"{name}-{colours}-{size['width']}.png")
                self.page.screenshot(path=file, full_page=not self.page.locator("dialog").count())
        self.page.set_viewport_size(WIDE)
        assert not self.page.locator("#injected, img[src=x]").count()

    def close(self):
        self.context.close()
        faults = [one for one in self.faults if not any(words in one for words in self._excused)]
        assert not faults, faults
