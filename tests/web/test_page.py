"""The page, in real Chromium."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from support.browser import sign_in
from support.dashboard import TOKEN, Dashboard, Foreign, hold, logged
from support.waiting import PATIENCE

MARKUP = '<img src=x onerror="document.title=1">'

# However slow the machine, no time then passes between two presses.
NO_TIMERS = "() => { window.setTimeout = () => 0 }"
LEFT_EDGES = """(element, words) => words.map((word) => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    const holds = (node) => node.data.includes(word) && !node.parentElement.closest(".about");
    while (!holds(walker.nextNode()));
    const [range, at] = [new Range(), walker.currentNode.data.indexOf(word)];
    range.setStart(walker.currentNode, at);
    range.setEnd(walker.currentNode, at + word.length);
    return range.getBoundingClientRect().left;
})"""

AGENT = f"""
    wd, locks = Watchdog(service="shop"), {{name: asyncio.Lock() for name in "xyz"}}
    markup = {MARKUP!r}

    async def hang(id):
        async with wd.session(id, labels={{markup: markup}}) as s:
            s.note(said=markup)
            with s.step(markup):
                await asyncio.sleep(0.05)
            with s.step("call_model", idle=0.2):
                await asyncio.wait_for(asyncio.Event().wait(), None)  # <b>stuck</b>

    async def lock(first, second):
        async with wd.session("long-" * 5 + first) as s, s.acquire(locks[first], first):
            await asyncio.sleep(0.1)
            async with s.acquire(locks[second], second):
                pass

    async def main():
        hangs = map(hang, [markup + "\\u202e" + "W" * 200, "t-1", "t-2", "t-3", "t-4"])
        await asyncio.gather(*hangs, *map(lock, "xyz", "yzx"), return_exceptions=True)

    asyncio.run(main())
"""

ASKERS = """
    from agents_sdk.workflow import aask

    wd = Watchdog(service="billing")

    async def refund(order):
        async with wd.session(f"order-{order}") as s:
            answer = await aask(s, "refund", "Refund?", details={"order": order})
        say("heard", order=order, outcome=answer.outcome, by=answer.by, reason=answer.reason)

    async def main():
        await asyncio.gather(refund(7), refund(2**63 - 1))

    asyncio.run(main())
"""


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


@pytest.fixture(scope="module")
def agent(site):
    agent = site.stack.agent(AGENT)
    agent.finish()
    site.wait("/api/incidents", lambda got: got["total"] == 6, service="shop", state="closed")
    return agent


def incident_url(site, **query):
    id = site.get("/api/incidents", service="shop", **query)["incidents"][0]["incidentId"]
    return f"{site.url}#/incidents/{id}"


def test_a_link_to_an_incident_survives_the_sign_in_and_no_address_holds_the_token(
    page, site, agent, expect
):
    requests = []
    page.on("request", note := lambda request: requests.append(request))
    page.get_by_label("Sign out").click()
    page.goto(url := incident_url(site, q="t-1"))
    page.reload()
    sign_in(page, "guess")
    expect(page.get_by_role("alert")).to_have_text("That is not this daemon's token.")
    sign_in(page)
    expect(page.locator("h1")).to_have_text("t-1")
    page.remove_listener("request", note)
    assert page.url == url and page.context.cookies() == []
    assert TOKEN not in page.evaluate("JSON.stringify(localStorage)")
    for each in requests:
        assert each.url.startswith(site.url) and TOKEN not in each.url + str(each.headers)


def test_a_link_with_a_code_signs_in_and_leaves_the_address(page, site, expect):
    page.get_by_label("Sign out").click()
    page.goto(f"{site.url}#code=used")
    expect(page.get_by_role("alert")).to_contain_text("That link has been used")
    page.goto(f"{site.url}#code={TOKEN}")
    expect(page.get_by_role("status")).to_have_text("Live")
    assert page.url == f"{site.url}#/incidents"


def test_the_stuck_line_is_on_the_first_page_and_leads_to_its_stack(page, site, agent, expect):
    place = agent.place("<b>stuck", "hang")
    group = page.locator(".group", has_text=place)
    expect(group).to_contain_text("5 aborted")
    expect(group.locator("code")).to_contain_text("# <b>stuck</b>")
    expect(page.get_by_role("img", name=re.compile(r"\d+ incidents since"))).to_be_visible()
    expect(page.locator(".axis text")).to_have_text([re.compile(r"\d\d:\d[02468]$")] * 5)
    group.get_by_text("All 5 incidents").click()
    expect(page.locator("tbody tr")).to_have_count(5)
    page.get_by_role("link", name="t-2").click()

    expect(page.locator(".hero .place")).to_have_text(place)
    expect(page.locator(".frame.culprit .where")).to_have_text(place)
    expect(page.locator(".timeline")).to_contain_text(
        re.compile("Stopped making progress.*Aborted")
    )
    expect(page.locator(".step .name")).to_have_text([MARKUP, "call_model"])
    ended, stalled = (page.locator(f"rect.{name}").bounding_box() for name in ("ended", "stalled"))
    assert ended["x"] < stalled["x"] and ended["width"] > 0 and stalled["width"] > 0
    library = page.locator(".library .frame", has_text="asyncio/tasks.py")
    expect(library).to_be_hidden()
    page.get_by_text("library frames").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download snapshot").click()
    assert json.loads(Path(download.value.path()).read_text()) == site.stack.snapshot(
        sessionId="t-2"
    )
    for _ in range(2):
        page.wait_for_event("response", lambda response: "overview" in response.url)
    assert library.is_visible(), "an update must not fold it again"


def test_code_is_never_shown_under_the_name_of_another_line(page, site, expect):
    stalled = {"id": "victim", "status": "BLOCKED", "observe": True, "stuckAt": "a.py:1 in wait"}
    Foreign(site.stack, "blocked").file([stalled], 0)
    (found,) = site.wait("/api/incidents", lambda got: got["total"], service="blocked")["incidents"]
    frame = {"file": "b.py", "line": 2, "function": "spin", "code": "while True:", "user": True}
    snapshot = {"stuckAt": "b.py:2 in spin", "threads": [{"frames": [frame]}]}
    site.stack.client.hset(site.stack.keys("snapshots"), found["incidentId"], json.dumps(snapshot))
    group = page.locator(".group", has_text="a.py:1 in wait")
    expect(group).to_contain_text("snapshot shows b.py:2 in spinwhile True:")
    group.get_by_text("victim").click()
    expect(page.locator(".hero")).to_contain_text("b.py:2 in spinwhile True:")
    expect(page.get_by_text("All incidents at this line")).to_have_count(0)


def test_an_incident_leads_to_the_others_of_its_line_with_no_filter_hidden(
    page, site, agent, expect
):
    page.goto(incident_url(site, q="t-1"))
    page.get_by_role("link", name="All incidents at this line").click()
    expect(page.locator("tbody tr")).to_have_count(5)
    page.goto(f"{page.url}&service=elsewhere&reason=timeout")
    expect(page.get_by_text("No incident matches")).to_be_visible()
    for name in ("service", "reason"):
        page.get_by_label(f"Filter by {name}").select_option("")
    expect(page.locator("tbody tr")).to_have_count(5)


def test_a_wait_cycle_is_drawn_with_ids_that_can_be_told_apart(page, site, agent, expect):
    page.goto(incident_url(site, reason="wait_cycle"))
    cycle = site.stack.alerts.wait("deadlock_detected", reason="wait_cycle")["cycle"]
    expect(page.locator(".cycle .node text")).to_have_text(
        [f"long-lo…g-long-{id[-1]}" for id in cycle]
    )
    expect(page.locator(".cycle .what")).to_have_text([id[-1] for id in [*cycle[1:], cycle[0]]])


def test_text_stays_text_and_fits_a_phone_in_light_and_dark(page, site, agent, expect):
    foreign = Foreign(site.stack, "phone")
    foreign.file([{"id": MARKUP + "W" * 200, "step": MARKUP, "labels": {MARKUP: "W" * 200}}])
    foreign.ask("markup", MARKUP, {MARKUP: "W" * 200})
    page.set_viewport_size({"width": 360, "height": 700})
    paths = "incidents?q=WWW", "sessions?service=phone", "requests/markup"
    for url in (*(f"{site.url}#/{path}" for path in paths), incident_url(site, q="WWW")):
        page.goto(url)
        page.wait_for_selector("h1")
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("h1")).to_contain_text(">\\u202eWWW")

    light, dark = "rgb(246, 247, 249)", "rgb(13, 15, 20)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_label("Light or dark").click()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_a_card_hides_nothing_from_whoever_approves_it(page, site, expect):
    hidden = "a\u200b\u200f\u061c\u2060\ufeff\U000e0041\x1b\rb"
    ordinary = "\U0001f469\u200d\U0001f4bb \u2764\ufe0f \u0645\u06cc\u200c\u0631\tone\r\ntwo"
    foreign = Foreign(site.stack, "cards")
    foreign.ask("hidden", details={"hidden": hidden, "ordinary": ordinary, "empty": {}})
    foreign.ask("empty", details={})
    page.goto(f"{site.url}#/requests/hidden")
    expect(values := page.locator(".details pre")).to_have_count(3)
    escaped = r"a\u200b\u200f\u061c\u2060\ufeff\u{e0041}\u001b\u000db"
    assert values.all_text_contents() == [escaped, ordinary, "{}"]
    page.goto(f"{site.url}#/requests/empty")
    expect(page.locator(".details")).to_have_text("{}")


def test_long_names_leave_a_session_readable_at_every_width(page, site, expect):
    id, step = "af1b50a4-980a-4b1b-9028-bff2204bb783", "tool:search_knowledge_base"
    foreign = Foreign(site.stack, "wide")
    foreign.hello |= {"service": "customer-support", "host": "customer-support-7d9f8c6b5d-x2k4q"}
    foreign.file([{"id": id, "step": step, "phase": "BLOCKED_WAITING", "labels": {"user": id}}])
    page.goto(f"{site.url}#/sessions?q={id}")
    expect(cell := page.locator("td[data-name=Step]")).to_have_text(step)
    for width in range(360, 1500, 60):
        page.set_viewport_size({"width": width, "height": 700})
        button = page.get_by_label(f"Abort {id}").bounding_box()
        assert cell.bounding_box()["width"] > 130 and button["x"] + button["width"] < width


def test_a_snapshot_of_any_shape_is_shown_as_far_as_it_goes(page, site, expect):
    worker = {"name": {}, "stuck": 1, "frames": [None, {"user": True}, {}, {"cut": []}]}
    odd = {"sessionId": "odd", "tasks": [7, worker], "threads": "x", "openSteps": [{"depth": 1e9}]}
    odd |= {"recentSteps": [{}], "guards": [{"errors": 1}], "budget": {}, "notes": [], "cuts": 1}
    site.stack.client.hset(site.stack.keys("snapshots"), "odd", json.dumps(odd))
    page.goto(f"{site.url}#/incidents/odd")
    expect(page.locator("main")).to_contain_text("This snapshot is in another format.")


def test_a_session_is_found_and_aborted_by_keyboard_alone(page, site, watchdog, expect):
    keys, rows = page.keyboard, page.locator("tbody tr")
    keys.press("2")
    expect(page.locator("h1")).to_contain_text("live session")
    keys.press("/")
    keys.type("by=keys")
    expect(page.get_by_text("No live session matches")).to_be_visible()
    # Nothing asks the page to look again. And no URL's path could hold this id.
    reasons = hold(site.stack, watchdog, "..", labels={"by": "keys"})
    expect(rows).to_contain_text(re.compile(r"\.\..*Busy.*call_model≥ [45]m"))
    expect(page.get_by_label("Search")).to_be_focused()
    for key in ("Escape", "j", "Tab", "Tab", "Tab", "Enter"):
        keys.press(key)
    expect(page.get_by_role("dialog")).to_contain_text("Abort ..?")
    keys.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert "abort_requested" not in site.daemon.log, "Enter alone must cancel"
    for key in ("Enter", "Tab"):
        keys.press(key)
    expect(page.locator("dialog button:focus")).to_be_enabled()
    keys.press("Enter")
    expect(page.locator(".toast.good").last).to_contain_text("Aborted '..'")
    assert reasons.get(timeout=PATIENCE) == "operator"
    expect(rows).to_have_count(0)


def test_the_snapshot_button_shows_where_a_session_is(page, site, watchdog, expect):
    hold(site.stack, watchdog, "curious")
    page.goto(f"{site.url}#/sessions?q=curious")
    page.get_by_label("Snapshot curious").click()
    expect(page.locator(".hero")).to_contain_text(re.compile("It was at.*closing.wait"))
    expect(page.get_by_label("Abort curious")).to_be_enabled()


def test_sessions_are_paged_and_filtered_in_another_namespace(page, site, other, expect):
    records = [{"id": f"job-{n}", "status": "BUSY"} for n in range(60)]
    Foreign(other, "fleet").file([*records, {"id": "w", "status": "WAITING", "phase": "VERIFYING"}])
    page.get_by_role("link", name="Sessions").click()
    page.get_by_label("Namespace").select_option(other.namespace)
    expect(page.locator(".pager")).to_contain_text("50 of 61")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("tbody tr")).to_have_count(11)
    page.get_by_role("button", name="Waiting").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("wWaitingVerifying.*no limit")])
    home = page.get_by_role("link", name="Session Watchdog")
    home.click()
    expect(page.locator("h1")).to_have_text("No open incidents")
    expect(page.get_by_label("Namespace")).to_have_value(other.namespace)
    page.goto(f"{site.url}#/sessions?namespace={quote('no such')}")
    expect(page.locator("main")).to_contain_text("does not serve the namespace 'no such'")
    expect(page.get_by_label("Namespace")).to_have_value("no such")
    home.click()
    expect(page.get_by_label("Namespace")).to_have_value(site.stack.namespace)


def test_each_waiting_agent_hears_the_answer_to_its_own_card(page, site, expect):
    page.goto(f"{site.url}#/requests")
    agent = site.stack.agent(ASKERS)
    for verb, order, outcome in (("Approve", 2**63 - 1, "approved"), ("Deny", 7, "denied")):
        card, dialog = page.locator(".request", has_text=f"order-{order}"), page.locator("dialog")
        expect(card.locator(".details")).to_have_text(f"order{order}")
        card.get_by_role("button", name=verb).click()
        expect(dialog).to_contain_text(f"{verb} the request of order-{order}?Refund?order{order}")
        page.get_by_label("Your name").fill("Zoë")
        page.get_by_label("Reason").fill("Checked.")
        assert not agent.said("heard", order=order)
        dialog.get_by_role("button", name=verb).click()
        agent.wait("heard", order=order, outcome=outcome, by="Zoë", reason="Checked.")
        expect(card).to_have_count(0)
        expect(page.locator(".settled").first).to_contain_text(re.compile(f"{outcome}.*Zoë", re.I))
    agent.finish()


def test_a_page_of_another_origin_cannot_act_even_in_a_signed_in_browser(page, site, watchdog):
    reasons = hold(site.stack, watchdog, "bystander")
    with ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as elsewhere:
        threading.Thread(target=elsewhere.serve_forever, args=[0.05], daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{elsewhere.server_port}/")
        finally:
            elsewhere.shutdown()
    target = f"{site.url}api/sessions/bystander/abort"
    page.set_content(f'<form method="post" action="{target}"><button>Go</button></form>')
    with page.expect_navigation() as navigation:
        page.get_by_role("button").click()
    assert navigation.value.status == 403
    assert reasons.empty() and "bystander" not in site.daemon.log


def test_the_error_of_a_proxy_shows_as_stale_data(page, expect):
    expect(page.locator("h1")).to_contain_text("ncident")
    for status, body in {502: '{"message": "No upstream"}', 503: "null", 504: "<h1>"}.items():
        with page.route(
            "**/api/**", lambda route, _, s=status, b=body: route.fulfill(status=s, body=b)
        ):
            expect(page.get_by_role("alert")).to_contain_text(re.compile(f"is stale.*{status}"))
            expect(page.get_by_role("status")).to_have_text("Stale")
    expect(page.get_by_role("status")).to_have_text("Live")


def test_a_sign_in_that_has_ended_says_so(page, expect):
    page.evaluate("localStorage.setItem('session-watchdog 1 key /', 'of an earlier start')")
    expect(page.get_by_role("alert")).to_contain_text("Your sign-in has ended")
    sign_in(page)
    page.get_by_label("Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_an_outage_shows_as_stale_data_and_never_as_an_empty_list(page, private_stack, expect):
    stack, site = private_stack, Dashboard.start(private_stack)
    Foreign(stack, "fleet").file([{"id": "before"}])
    page.goto(f"{site.url}#/sessions")
    sign_in(page)
    rows, banner = page.locator("tbody tr"), page.get_by_role("alert")
    expect(rows).to_contain_text("before")

    (server,) = psutil.Process(site.daemon.pid).children()
    server.suspend()
    try:
        expect(banner).to_contain_text("This data is stale")
    finally:
        server.resume()
    expect(banner).to_have_count(0)

    stack.broker.kill()
    stack.redis.kill()
    expect(banner).to_contain_text(
        re.compile("This data is stale.*Redis at .* cannot be used", re.S)
    )
    expect(rows).to_contain_text("before")
    assert page.title().startswith("(stale)")
    for path in ("/healthz", "/api/sessions", "/api/incidents", "/api/requests"):
        assert site.send("GET", path).status == 503
    page.get_by_role("link", name="Incidents").click()
    expect(page.locator("main")).to_contain_text("Nothing could be read")

    stack.redis.start()
    expect(page.locator("h1")).to_have_text("No open incidents")
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(banner.last).to_contain_text("Alerts are held up")
    site.daemon.pause()
    expect(banner.first).to_contain_text("No daemon is watching")
    site.daemon.kill()
    expect(banner.first).to_contain_text(re.compile("This data is stale.*does not answer"))


def test_a_double_tap_or_a_held_enter_never_confirms(page, site, watchdog, expect):
    Foreign(site.stack, "hasty").ask("hasty")
    hold(site.stack, watchdog, "hasty")
    page.evaluate("localStorage.setItem('session-watchdog 1 name', 'Ann')")
    dialog = page.locator("dialog")
    yes = dialog.locator("button[value=yes]")
    for path, verb in (("requests/hasty", "Approve"), ("sessions?q=hasty", "Abort")):
        page.goto(f"{site.url}#/{path}")
        opener = page.locator("main").get_by_role("button", name=verb)
        opener.focus()
        page.keyboard.down("Enter")
        page.keyboard.down("Enter")
        expect(yes).to_be_enabled()
        page.keyboard.down("Enter")
        page.keyboard.up("Enter")
        box = yes.bounding_box()
        page.keyboard.press("Escape")

        # As on a phone, where the confirmation can come up under the finger.
        place = f"position: fixed; z-index: 9; left: {box['x']}px; top: {box['y']}px"
        opener.evaluate("(button, place) => (button.style.cssText = place)", place)
        page.evaluate(NO_TIMERS)
        page.mouse.click(box["x"] + 9, box["y"] + 9, click_count=3)
        page.keyboard.press("Enter" if verb == "Approve" else "Shift")
        expect(yes).to_be_disabled()
        page.reload()
    assert site.get("/api/requests/hasty")["state"] == "pending"
    assert not logged(site.daemon, "abort_requested", session="hasty")


def losing_replies(page, pattern, count):
    """Each of the first `count` requests reaches the daemon, and its reply does not come back."""
    left = iter(range(count))

    def lose(route):
        if next(left, None) is None:
            route.continue_()
        else:
            route.fetch()
            route.abort()

    return page.route(pattern, lose)


def test_an_action_whose_reply_is_lost_is_done_once_and_told_truly(page, site, watchdog, expect):
    def confirm(path, verb):
        page.goto(f"{site.url}#/{path}")
        page.locator("main").get_by_role("button", name=verb).click()
        if verb == "Approve":
            page.get_by_label("Your name").fill("Ann")
        page.locator("dialog").get_by_role("button", name=verb).click()

    page.reload()
    foreign, toast = Foreign(site.stack, "lossy"), page.locator(".toast").last
    for id, lost, tone, words in (
        ("lost1", 1, "good", "The request of job is approved."),
        ("lost3", 3, "warn", "The answer may have taken effect."),
    ):
        foreign.ask(id)
        with losing_replies(page, "**/approve*", lost):
            confirm(f"requests/{id}", "Approve")
            expect(toast).to_contain_text(words)
        expect(toast).to_have_class(f"toast {tone}")
        expect(page.locator(".request .badge")).to_have_text("Approved")

    hold(site.stack, watchdog, "lossy")
    with losing_replies(page, "**/api/abort*", 1):
        confirm("sessions?q=lossy", "Abort")
        expect(toast).to_contain_text("Aborted 'lossy'")
    assert len(site.logged("abort_requested", session="lossy")) == 2
    assert site.get("/api/incidents", q="lossy")["total"] == 1


def assert_in_order(element, *words):
    lefts = element.evaluate(LEFT_EDGES, words)
    assert lefts == sorted(lefts), list(zip(words, lefts, strict=True))


def test_right_to_left_text_reorders_nothing_around_it(page, site, expect):
    one, two, three = "שלום", "مرحبا", "עולם"
    page.set_viewport_size({"width": 1400, "height": 700})
    foreign = Foreign(site.stack, "bidi")
    foreign.hello |= {"host": one, "pid": 4411}
    foreign.file([{"id": three, "labels": {one: two}}])
    page.goto(f"{site.url}#/sessions?service=bidi")
    assert_in_order(page.locator("td[data-name=Service]"), one, "4411")
    assert_in_order(page.locator(".label"), one, "=", two)

    foreign.ask("bidi", f"Pay {one} 500 of 900?", {"to": [{two: three}], "note": f"{one} ok {two}"})
    page.goto(f"{site.url}#/requests/bidi")
    page.get_by_role("button", name="Approve").click()
    for where in (page.locator(".request"), page.locator("dialog")):
        assert_in_order(where, "Pay", one, "500", "900")
        assert_in_order(where.locator("pre").first, two, ":", three)
        assert_in_order(where.locator("pre").last, two, "ok", one)  # It reads from the right.
    page.keyboard.press("Escape")
    site.send("POST", "/api/requests/bidi/deny", {"by": one, "reason": two})
    expect(footer := page.locator(".request footer")).to_contain_text(two)
    assert_in_order(footer, "By", one, two)

    summary = f"'{one}-7' waits for '{two}', 30 s."
    report = {"kind": "opened", "incident": "bidi", "run": 1, "session": {"id": three}}
    foreign.send(["report", json.dumps(report | {"cause": {"reason": "x", "summary": summary}})])
    site.wait("/api/incidents", lambda got: got["total"], service="bidi")
    page.goto(f"{site.url}#/incidents/bidi")
    assert_in_order(page.locator(".hero p"), "7", one, "waits", two, "30")


def test_a_session_has_no_more_time_left_than_its_request(page, site, expect):
    site.stack.agent("""
        from agents_sdk.workflow import ask

        with Watchdog().session("patient") as s:
            ask(s, "go", "Go on?", timeout=600)
    """)
    site.stack.alerts.wait("input_needed", sessionId="patient")
    site.wait("/api/sessions", lambda got: got["total"], q="patient", status="waiting")
    page.goto(f"{site.url}#/sessions?q=patient")
    expect(cell := page.locator("td[data-name='Time left']")).to_be_visible()
    assert cell.inner_text().startswith("9m")
    (run,) = json.loads(site.stack.cli("ps", "--json", "--session", "patient").stdout)
    assert 540_000 < run["timeLeftMs"] <= 600_000


def test_quiet_for_goes_on_until_the_incident_ends(page, site, expect):
    foreign = Foreign(site.stack, "quiet", clock=35_000)
    limits = [{"kind": "idle", "limitMs": 30_000, "progressAt": 5_000}]
    foreign.file([{"id": "quiet", "observe": True, "limits": limits}], 0)
    id = site.stack.alerts.wait("deadlock_detected", service="quiet")["incidentId"]
    page.goto(f"{site.url}#/incidents/{id}")
    expect(facts := page.locator(".facts")).to_contain_text(
        re.compile(r"Quiet for(3[1-9]|[45]\d)s")
    )
    foreign.send(["report", json.dumps({"kind": "recovered", "incident": id})])
    expect(facts).to_contain_text("Was quiet for30s, when this opened")


def test_files_and_steps_that_share_a_name_are_told_apart(page, site, expect):
    site.stack.agent("""
        import pathlib, runpy

        wd = Watchdog(service="twins")

        async def busy(s):
            with s.step("fetch", idle=600):
                await asyncio.Event().wait()

        async def hang(team):
            file = pathlib.Path(__file__).parent / team / "tools.py"
            file.parent.mkdir()
            file.write_text("async def run(event):\\n    await event.wait()")
            run = runpy.run_path(str(file))["run"]
            async with wd.session(team) as s, asyncio.TaskGroup() as tasks:
                tasks.create_task(busy(s))
                await asyncio.sleep(0.05)
                with s.step("fetch", idle=0.2):
                    await run(asyncio.Event())

        async def main():
            await asyncio.gather(hang("billing"), hang("search"), return_exceptions=True)

        asyncio.run(main())
    """).finish()
    site.wait("/api/incidents", lambda got: got["total"] == 2, service="twins", state="closed")
    names = ["billing/tools.py:2 in run", "search/tools.py:2 in run"]
    page.goto(f"{site.url}#/incidents?service=twins")
    expect(headings := page.locator(".group h2")).to_have_text([re.compile("/tools")] * 2)
    assert sorted(headings.all_inner_texts()) == names
    listed = site.stack.cli("incidents", "--service", "twins").stdout
    assert all(f"{name}  1 incident" in listed for name in names)

    page.get_by_role("link", name=names[0]).click()
    expect(page.locator(".step .name")).to_have_text(["fetch", "fetch"])
    expect(page.locator("li.stalled")).to_contain_text(["idle limit 200ms"])
    expect(page.locator("li.stalled")).to_have_count(1)
    page.get_by_role("link", name="All incidents at this line").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("^billing")])


def test_an_answer_is_not_shown_under_an_address_that_came_after_its_question(page, site, expect):
    page.goto(f"{site.url}#/requests")
    expect(page.locator("main")).to_be_visible()
    expect(page.locator("p.loading")).to_have_count(0)
    page.evaluate("dispatchEvent(new Event('acted')); history.pushState(null, '', '#/sessions')")
    expect(page.locator("p.loading")).to_be_visible()
