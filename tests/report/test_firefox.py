"""Playwright cannot drive a stock Firefox, so a script added to the page reports on it."""

import json
import os
import shutil
import subprocess
import threading

import pytest

from mars_mlflow.processes import kill_group
from tests.report.rendered_page import render_page

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
PREFERENCES = {
    "browser.dom.window.dump.enabled": True,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "toolkit.telemetry.enabled": False,
}
PROBE = """<script>
const sendResult = (what) => dump(`\\nPAGE ${JSON.stringify(what)}\\n`);
onerror = (error) => sendResult({error});
onunhandledrejection = ({reason}) => sendResult({error: String(reason)});
const all = (selector) => [...document.querySelectorAll(selector)];
const until = async (selector) => {
  while (!all(selector).length) await new Promise((go) => setTimeout(go, 50));
  return all(selector);
};
(async () => {
  await until("html[data-ready]");
  const lines = (await until("#verdict .scatterlayer .js-line")).length;
  all("[value=equal]")[0].click();
  const widest = Math.max(...all(".circles i").map((circle) => circle.offsetWidth));
  all('#leaderboard [data-rows="alone:0"]')[0].click();
  const ids = (await until("#rows[open] tbody th")).map((cell) => +cell.textContent);
  sendResult({lines, hasBubbles: widest > 40, ids});
})();
</script></head>"""


@pytest.mark.slow
@pytest.mark.skipif(not FIREFOX, reason="needs Firefox on the PATH")
def test_the_page_draws_slides_and_lists_rows_in_firefox(noisy, tmp_path):
    comparison, report = noisy(3), tmp_path / "report.html"
    report.write_text(render_page(comparison).replace("</head>", PROBE, 1), encoding="utf-8")
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
    (tmp_path / "user.js").write_text("".join(lines))
    with subprocess.Popen(
        [FIREFOX, "--headless", "--offline", "--no-remote", "--profile", tmp_path, report.as_uri()],
        env={**os.environ, "HOME": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    ) as firefox:
        watchdog = threading.Timer(120, kill_group, [firefox])
        watchdog.start()
        try:
            told = next((line for line in firefox.stdout if line.startswith("PAGE ")), "PAGE null")
        finally:
            watchdog.cancel()
            kill_group(firefox)
    alone = comparison.at_equal_alerts().group("m0").shinethrough_ids.tolist()
    assert json.loads(told.removeprefix("PAGE ")) == {"lines": 2, "hasBubbles": True, "ids": alone}
