"""Chromium, driven by Playwright."""

from tests.support.requirements import require_program

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}


def launch_options():
    """Chromium would otherwise call its maker's servers, and send loopback traffic to any proxy."""
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    offline = [
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    ]
    return {"executable_path": require_program("chromium"), "args": ["--disable-gpu", *quiet, *offline]}
