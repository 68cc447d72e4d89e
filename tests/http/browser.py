"""One browser for a module's tests, and what they need around it."""

import shutil
import threading
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect, sync_playwright

from tests.broker import HOST, require

WIDTHS = {"desktop": 1280, "phone": 390}

expect.set_options(timeout=60_000)

_BROKEN_WORDS = """() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/[\\w.,%@]+/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      const lines = new Set([...range.getClientRects()].map((box) => Math.round(box.top)));
      if (lines.size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


@contextmanager
def chromium():
    require("chromium", "chromium")
    with sync_playwright() as playwright:
        options = {"executable_path": shutil.which("chromium")}
        browser = playwright.chromium.launch(**options, args=["--disable-gpu", "--disable-quic"])
        with closing(browser):
            yield browser


@contextmanager
def pages_of(browser, widths):
    """Yield a page of each width. A script's error fails the test."""
    errors = []
    with ExitStack() as stack:
        pages = [browser.new_page(viewport={"width": width, "height": 800}) for width in widths]
        for page in pages:
            stack.callback(page.close)
            page.on("pageerror", lambda error: errors.append(error))
        yield pages
    assert not errors


def assert_fits(page):
    """Nothing is wider than the window, no word is broken, and every field can be typed in."""
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.evaluate(_BROKEN_WORDS) == []
    fields = page.locator("input:visible:not([type=checkbox])")
    assert all(width >= 180 for width in fields.evaluate_all("xs => xs.map(x => x.offsetWidth)"))


@contextmanager
def proxy(upstream, prefix):
    """Serve `upstream` under a path, as a reverse proxy does. Yields that URL."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            with closing(HTTPConnection(upstream.removeprefix("http://"))) as connection:
                try:
                    path = "/" + self.path.removeprefix(prefix)
                    connection.request(self.command, path, body, dict(self.headers))
                    response = connection.getresponse()
                except OSError:
                    return self.send_error(502)
                self.send_response_only(response.status)
                for name, value in response.getheaders():
                    self.send_header(name, value)
                self.end_headers()
                return self.wfile.write(response.read())

        do_GET = do_POST = forward

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}{prefix}"
        finally:
            server.shutdown()
