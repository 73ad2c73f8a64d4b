"""Uses of the private APIs of Kaleido and its browser driver.

If a version breaks one of these, the worker exits and Matplotlib renders the images.
"""

from collections.abc import Sequence
from typing import Any

from choreographer.browsers import Chromium
from kaleido import Kaleido


class OfflineChromium(Chromium):
    def get_cli(self) -> Sequence[str]:
        return [
            *super().get_cli(),
            "--disable-background-networking",
            "--disable-quic",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            # Even without a window it would load the address bar's pages: a quarter of its work.
            "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup",
        ]

    def get_popen_args(self) -> dict[str, Any]:
        # Stay in the worker's process group, so that one signal ends everything.
        return {**super().get_popen_args(), "start_new_session": False}


class OneTabKaleido(Kaleido):
    async def _return_kaleido_tab(self, tab: Any) -> None:
        # Kaleido reloads plotly.js after each image, which takes longer than rendering.
        # If it renames this method, rendering is only slower.
        await self.tabs_ready.put(tab)


def create_offline_kaleido() -> Kaleido:
    # Without these methods the browser would be online, and outside the worker's process group.
    if not {"get_cli", "get_popen_args"} <= set(dir(Chromium)):
        raise NotImplementedError("This version of choreographer starts its browser another way.")
    return OneTabKaleido(mathjax=False, browser_cls=OfflineChromium, enable_extensions=False)
