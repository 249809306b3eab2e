"""The real browser, kept to loopback."""

from support.dashboard import TOKEN
from support.servers import program

CHROME_ON_MACOS = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
ONLY_LOOPBACK = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


def chromium():
    return str(program("chromium", "chromium-browser", "google-chrome", CHROME_ON_MACOS))


def sign_in(page, token=TOKEN):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
