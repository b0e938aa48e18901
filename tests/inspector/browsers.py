"""Debian's browsers, started so that they call nobody."""

from programs import need

_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_FIREFOX_SETTINGS = {
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "toolkit.telemetry.enabled": False,
}


def launch(playwright, engine, **options):
    if engine == "chromium":
        return playwright.chromium.launch(executable_path=need("chromium"), args=_CHROMIUM_FLAGS, **options)
    # This channel drives a stock Firefox, where the default needs Playwright's own build.
    return playwright.firefox.launch(
        channel="moz-firefox", executable_path=need("firefox-esr"), firefox_user_prefs=_FIREFOX_SETTINGS, **options
    )
