import os
from urllib.parse import quote

import pytest

from deployments.topologies import PASSWORD, documented_users
from support.browser import ONLY_LOOPBACK, chromium, sign_in
from support.dashboard import Dashboard
from support.stack import Stack
from support.waiting import PATIENCE


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared_redis, shared_broker):
    """One daemon for a module, with a second namespace. Its tests keep to names of their own.

    It has no more rights in Redis than the docs give a daemon.
    """
    name = f"web-{os.urandom(4).hex()}"
    with Stack(tmp_path_factory.mktemp("web"), shared_redis, shared_broker, name) as stack:
        rules = documented_users(f"{name}*")["watchdog-daemon"]
        stack.client.execute_command("ACL", "SETUSER", name, *rules)
        url = shared_redis.url.replace("//", f"//{name}:{quote(PASSWORD, safe='')}@")
        namespaces = "--namespace", name, "--namespace", f"{name} /ü"
        yield Dashboard.start(stack, "--redis", url, *namespaces)


@pytest.fixture(scope="module")
def other(site):
    """The second namespace."""
    stack = site.stack
    with Stack(stack.folder / "other", stack.redis, stack.broker, f"{stack.namespace} /ü") as other:
        yield other


@pytest.fixture(scope="module")
def watchdog(site):
    return site.stack.watchdog()


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE * 1000)
    return expect


@pytest.fixture(scope="module")
def tab():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield (
            playwright.chromium.launch(executable_path=chromium(), args=ONLY_LOOPBACK)
            .new_context()
            .new_page()
        )


@pytest.fixture
def page(tab, site):
    """Signed in. The test fails on a script's error, or on a breach of the page's policy."""
    errors = []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    tab.on("console", note)
    tab.on("pageerror", crash := lambda error: errors.append(error))
    tab.emulate_media(color_scheme="light")
    tab.set_viewport_size({"width": 1100, "height": 700})
    tab.goto(f"{site.url}#/")
    tab.wait_for_selector("h1")
    if tab.get_by_label("Token").count():
        sign_in(tab)
    tab.wait_for_selector("nav")
    yield tab
    tab.remove_listener("console", note)
    tab.remove_listener("pageerror", crash)
    assert errors == []
