"""A report in a real browser, served from this test's own loopback server."""

import html
import json
import os
import re
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pandas as pd
import pytest

import bfgrn

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
)
# The report allows no script, so a page around it takes the measurements.
PROBE = """<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,"><pre id="seen"></pre>
<script>
function measure(frame) {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  all("details").forEach(part => part.open = true);
  const top = element => element.getBoundingClientRect().top;
  const blocks = all("p, h2, img, table, ul, summary").sort((a, b) => top(a) - top(b));
  document.getElementById("seen").textContent = JSON.stringify({
    first: blocks[0].textContent,
    images: all("img").map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    markup: all("b, script").length,
    cells: all("th").map(cell => cell.textContent),
    // What the page's own policy blocked shows among its resources or its addresses.
    requests: [
      ...frame.contentWindow.performance.getEntriesByType("resource").map(entry => entry.name),
      ...all("[src], [href]").map(element => element.src || element.href),
    ].filter(address => !address.startsWith("data:")),
  });
}
</script><iframe src="run/report.html" width="700" height="600" onload="measure(this)"></iframe>"""


@pytest.mark.skipif(BROWSER is None, reason="needs chromium on PATH")
def test_a_report_in_the_browser(tmp_path, system_file, odd_names):
    names = [*odd_names, "<img src=tracker.png>", "bell\a"]
    system = {"equations": {name: f"k - d * `{name}`" for name in names}, "infer": ["k", "d"]}
    times = np.arange(6.0)
    course = pd.DataFrame(dict.fromkeys(names, 4 - 3 * np.exp(-times / 2))).assign(time=times)
    path = system_file(json.dumps(system))
    fit = bfgrn.train("trajectory", course, system=path, model={"starts": 1}, out=tmp_path / "run")
    (tmp_path / "probe.html").write_text(PROBE, encoding="utf-8")

    served = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            served.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        flags = [*QUIET.split(), "--disable-component-update", f"--user-data-dir={tmp_path / 'profile'}"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        address = f"http://127.0.0.1:{server.server_port}/probe.html"
        try:
            dump = subprocess.run([BROWSER, *flags, "--dump-dom", address], capture_output=True, timeout=120)
        finally:
            server.shutdown()
    found = re.search(r'<pre id="seen">(.+?)</pre>', dump.stdout.decode())
    assert found, dump.stderr.decode()
    seen = json.loads(html.unescape(found[1]))

    assert seen["first"] == fit.verdict[0]
    assert len(seen["images"]) == len(fit.figures) == 2 and all(seen["images"])
    assert seen["overflow"] == 0
    assert seen["markup"] == 0 and set(names) <= set(seen["cells"])
    assert seen["requests"] == [] and served == ["/probe.html", "/run/report.html"]
