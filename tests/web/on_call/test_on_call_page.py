"""The page as someone on call uses it, in real Chromium, at a desk and on a phone."""

import json
import re
from pathlib import Path

import pytest

from support.browser import sign_in
from support.dashboard import READ_TOKEN, Dashboard, Foreign, backdate, hold, stall
from support.servers import free_port
from support.waiting import wait_for

# The controls that cannot be scrolled to a place where a click would reach them.
COVERED = """() => [...document.querySelectorAll("main :is(a, button, input, select)")]
    .filter((each) => {
        each.scrollIntoView({ block: "nearest" });
        const { x, y, width, height } = each.getClientRects()[0];
        return !each.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    })
    .map((each) => each.outerHTML)"""


@pytest.fixture(params=[1100, 360], ids=["desk", "phone"])
def name(request, page):
    """Sets the width, and gives a name of the test's own. The page must not grow wider."""
    page.set_viewport_size({"width": request.param, "height": 700})
    yield re.sub(r"\W|_", "", request.node.name)[-28:]
    assert page.evaluate("document.documentElement.scrollWidth") == request.param
    assert page.locator("nav").evaluate_all(
        "(all) => all.every((it) => it.scrollWidth <= it.clientWidth)"
    )


def test_a_reader_sees_everything_and_no_action(page, site, name, expect):
    client, ids = stall(site, name, [{"id": name}])
    client.ask(name)
    site.send("POST", "/api/silences", {"services": ["nobody"], "for": "1h"})
    page.get_by_label("Sign out").click()
    sign_in(page, READ_TOKEN)
    expect(page.locator("header")).to_contain_text("Read only")
    pages = {
        f"incidents/{ids[name]}": "Timeline",
        f"sessions?session={name}": "1 live run",
        f"requests/{name}": "Go on?",
        "silences": "nobody",
    }
    for path, text in pages.items():
        page.goto(f"{site.url}#/{path}")
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("main button").count() == 0
    page.get_by_label("Sign out").click()


def test_going_back_returns_to_the_same_list_filter_and_place(page, site, name, expect):
    records = [{"id": f"{name}-{n}", "stuckAt": f"{name}.py:{n} in f"} for n in range(18)]
    client, _ = stall(site, name, records)
    page.get_by_label("Search").fill(name)
    page.get_by_role("button", name="Open").click()
    page.get_by_label("Search").fill(f"{name}.py")
    page.wait_for_url(f"**q={name}.py*")
    expect(page.locator(".group")).to_have_count(18)
    url, member = page.url, page.locator(".member").nth(12)
    link, session = (
        page.locator(f".member[href='{member.get_attribute('href')}']"),
        member.locator(".id").inner_text(),
    )
    link.scroll_into_view_if_needed()
    top = link.bounding_box()["y"]

    link.click()
    page.locator(".facts").get_by_role("link", name=session).click()
    expect(page.locator(".heading")).to_have_text(f"{session}1 live run")
    expect(page.locator("h2.section")).to_have_text("1 incident")
    page.locator("table").last.get_by_role("link").click()
    expect(page.locator(".hero")).to_be_visible()
    # A new group at the top moves every row down.
    client.file([{"id": "late", "stuckAt": f"{name}.py:99 in f"}], 0, first=99)
    site.wait("/api/incidents", lambda got: got["total"] == 19, service=name)
    for label in ("← Session", "← Incident", "← Incidents"):
        page.get_by_role("link", name=label, exact=True).click()

    def assert_is_back():
        expect(link).to_be_focused()
        assert page.url == url and link.bounding_box()["y"] == pytest.approx(top, abs=2)

    assert_is_back()
    page.go_forward()
    expect(page.locator(".hero")).to_be_visible()
    page.go_back()
    assert_is_back()
    page.reload()
    assert_is_back()
    expect(page.get_by_label("Search")).to_have_value(f"{name}.py")


def test_a_search_finds_an_id_of_any_kind_and_age(page, site, name, expect):
    client, ids = stall(site, name, [{"id": name}])
    backdate(site, client, ids[name], hours=72)
    client.ask(f"q{name}")
    page.get_by_label("Search").fill(f"{ids[name]}.deadlock_detected")
    page.locator(".exact").get_by_role("link", name="Incident").click()
    expect(page.locator(".heading")).to_contain_text(f"{name}Recovered")
    page.goto(f"{site.url}#/sessions?q=q{name}")
    page.locator(".exact").get_by_role("link", name="Request").click()
    expect(page.locator(".request")).to_contain_text("Go on?")


def test_a_period_is_chosen_typed_or_taken_from_the_chart(page, site, name, expect):
    client, ids = stall(site, name, [{"id": id, "stuckAt": f"{id}.py:1 in f"} for id in "abc"])
    for id, hours in zip("abc", (1, 30, 100), strict=True):
        backdate(site, client, ids[id], hours)
    page.goto(f"{site.url}#/incidents?service={name}")
    expect(groups := page.locator(".group h2")).to_have_text(["a.py:1 in f"])
    page.get_by_label("Period").select_option("Last 7 days")
    expect(bars := page.locator(".bars .filled")).to_have_count(3)
    bars.nth(1).click()
    expect(groups).to_have_text(["b.py:1 in f"])
    expect(page.get_by_label("Period")).to_have_value("custom")
    page.get_by_label("From", exact=True).fill("2020-01-01T00:00")
    expect(groups).to_have_text(["b.py:1 in f", "c.py:1 in f"])
    page.get_by_label("To", exact=True).fill("2019-01-01T00:00")
    expect(page.locator("input:invalid")).to_have_count(1)
    page.go_back()
    expect(groups).to_have_count(3)


def test_one_providers_outage_is_one_card(page, site, name, expect):
    remote = {"peer": f"{name}.example", "model": "big-1", "observe": True}
    stall(
        site, name, [{"id": f"j{n}", "stuckAt": f"a.py:{n % 4} in f", **remote} for n in range(40)]
    )
    page.goto(f"{site.url}#/incidents?service={name}")
    expect(card := page.locator(".group")).to_have_count(1)
    expect(card).to_contain_text(re.compile("At a.py.*40 open40 would have been aborted.*big-1"))
    card.get_by_role("link", name=f"Waiting for {name}.example").click()
    expect(page.locator("tbody tr")).to_have_count(40)
    page.get_by_role("link", name="j7", exact=True).click()
    expect(page.locator(".facts")).to_contain_text(f"Modelbig-1Waiting for{name}.example")
    expect(page.locator(".timeline")).to_contain_text("It would have been aborted.")


def test_focus_survives_updates_and_dialogs(page, site, name, expect):
    client = Foreign(site.stack, name)
    client.file([{"id": id, "status": "BUSY", "openedAt": n * 900} for n, id in enumerate("abcd")])
    page.goto(f"{site.url}#/sessions?service={name}")
    (abort := page.get_by_role("button", name="Abort c")).focus()
    client.file([{"id": "c", "status": "WAITING"}], first=3)
    expect((rows := page.locator("tbody tr")).first).to_contain_text("cWaiting")
    expect(abort).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(abort).to_be_focused()

    # With its session gone, the next row gets the focus, and never that row's Abort.
    page.keyboard.press("Enter")
    client.send(["close", "3"])
    expect(rows).to_have_count(3)
    page.keyboard.press("Escape")
    expect(rows.filter(has=page.get_by_label("Abort a"))).to_be_focused()
    page.get_by_label("Abort d").focus()
    client.send(["close", "4"])
    expect(rows.filter(has=page.get_by_label("Abort b"))).to_be_focused()


def test_a_toast_covers_nothing_and_an_error_stays(page, site, watchdog, name, expect):
    for number in range(12):
        hold(site.stack, watchdog, f"{name}-{number}")
    page.goto(f"{site.url}#/sessions?q={name}")
    page.reload()
    last = page.locator("tbody tr").nth(11).get_by_role("button", name="Snapshot")
    last.evaluate("(button) => button.scrollIntoView({ block: 'end' })")
    refusal = json.dumps({"error": "It went wrong, for a reason that takes a whole line to tell."})
    with page.route("**/api/snapshot*", lambda route: route.fulfill(status=400, body=refusal)):
        last.click()
        expect(error := page.locator(".toast.bad")).to_be_in_viewport(ratio=0.99)
    wait_for(
        lambda: (it := last.bounding_box())["y"] + it["height"] <= error.bounding_box()["y"] + 1
    )
    assert page.evaluate(COVERED) == []

    page.evaluate(
        "window.slow = setTimeout; setTimeout = (f, ms) => slow(f, Math.min(ms, 2000)); 0"
    )
    page.get_by_label(f"Abort {name}-0").click()
    page.locator("dialog").get_by_role("button", name="Abort").click()
    expect(page.locator(".toast.good")).to_be_visible()
    page.mouse.move(0, 0)
    expect(page.locator(".toast")).to_have_text([re.compile("It went wrong")])
    page.get_by_label("Dismiss").click()
    expect(page.locator(".toast")).to_have_count(0)
    expect(page.locator("main :focus")).to_have_count(1)
    page.reload()


def test_an_incident_is_silenced_from_its_page_and_says_so(page, site, name, expect):
    record = {"id": name, "stuckAt": "a.py:1 in f", "stuckFile": "/srv/a.py", "labels": {"t": "x*"}}
    _, ids = stall(site, name, [record])
    page.goto(url := f"{site.url}#/incidents/{ids[name]}")
    page.get_by_role("button", name="Silence").click()
    dialog = page.locator("dialog")
    dialog.get_by_label("Label t=x*").check()
    dialog.get_by_role("combobox").select_option("4 hours")
    dialog.get_by_label("Your name").fill("Ann")
    dialog.get_by_label("Comment").fill("Known.")
    dialog.get_by_role("button", name="Silence").click()
    expect(page.locator(".heading")).to_contain_text("Silenced")
    expect(page.locator(".facts")).to_contain_text("By Ann: Known.")
    page.get_by_role("link", name="Ends in 3h 59m").click()
    card = page.locator("article", has_text=name)
    expect(card.locator(".facts")).to_have_text(f"Service{name}Line/srv/a.py:1 in fLabel tx?")
    card.get_by_role("button", name="Remove").click()
    dialog.get_by_role("button", name="Remove").click()
    expect(card).to_have_count(0)
    page.goto(url)
    expect(page.locator(".timeline")).to_contain_text("Silence ended")
    expect(page.locator(".facts")).to_contain_text("The silence has ended.")


def test_the_timeline_has_no_word_of_the_protocol(page, site, watchdog, expect):
    hold(site.stack, watchdog, "ordered")
    site.stack.cli("abort", "ordered", "--by", "Ann")
    client, ids = stall(site, "told", [{"id": "told"}])
    about = {"incident": ids["told"], "run": 1, "session": {}, "cause": {"reason": "no_progress"}}
    for kind in ("failed", "recovered"):
        client.send(["report", json.dumps({"kind": kind, **about})])
    ordered = site.stack.alerts.wait("snapshot_exported", sessionId="ordered")["incidentId"]
    page.goto(f"{site.url}#/incidents/{ordered}")
    expect(timeline := page.locator(".timeline")).to_contain_text(
        re.compile("Abort ordered.*By Ann.*Aborted")
    )
    expect(timeline).to_contain_text("Stacks saved")
    page.goto(f"{site.url}#/incidents/{ids['told']}")
    expect(timeline.locator("b")).to_have_text(
        ["Stopped making progress", "Could not be stopped", "Moved on by itself"]
    )
    expect(timeline).not_to_contain_text(re.compile("deadlock|block|grace|verdict|lease|_", re.I))


@pytest.mark.parametrize("name", [360], ids=["phone"], indirect=True)
def test_after_a_restart_each_way_of_signing_in_returns_to_the_page(page, idle_stack, name, expect):
    def start(*flags):
        site = Dashboard(idle_stack, idle_stack.start_daemon("--http", port, *flags))
        site.token = Path(site.said["token_file"]).read_text().strip()
        return site

    port = str(free_port())
    site = start()
    Foreign(idle_stack, "fleet").file([{"id": f"job-{n}", "status": "BUSY"} for n in range(40)])
    page.goto(url := f"{site.url}#/sessions?service=fleet")
    sign_in(page, site.token)
    expect(rows := page.locator("tbody tr")).to_have_count(40)
    expect(page.locator("header")).not_to_contain_text("Observe mode")
    page.evaluate("scrollTo(0, 600)")
    top = rows.nth(20).bounding_box()["y"]

    site.daemon.terminate()
    site = start("--observe")
    expect(page.get_by_role("alert")).to_contain_text("Your sign-in has ended")
    sign_in(page, site.token)
    expect(rows).to_have_count(40)
    expect(page.locator("header")).to_contain_text("Observe mode")
    assert page.url == url and rows.nth(20).bounding_box()["y"] == pytest.approx(top, abs=2)

    # The link that the daemon prints opens a new tab. A token stands in for its code.
    site.daemon.terminate()
    site = start()
    expect(page.get_by_label("Token")).to_be_visible()
    with page.context.new_page() as other:
        other.goto(f"{site.url}#code={site.token}")
        expect(other.locator("tbody tr")).to_have_count(40)
        assert other.url == url
    expect(rows).to_have_count(40)


def test_a_session_that_was_saved_is_told_from_one_that_was_not(page, site, name, expect):
    site.stack.agent(f"""
        from agents_sdk import StepStalled

        async def work(id, recover):
            async with Watchdog(service={name!r}).session(id, recover=recover) as s:
                try:
                    with s.step("search", idle=0.3):
                        await asyncio.Event().wait()
                except StepStalled:
                    pass

        async def main():
            await asyncio.gather(work("kept", 2), work("gone", 0), return_exceptions=True)

        asyncio.run(main())
    """).finish()
    page.goto(f"{site.url}#/incidents?service={name}")
    expect(page.locator(".heading .badge")).to_have_text(["1 saved", "1 aborted"])
    expect(page.locator(".member", has_text="gone").locator(".badge.done")).to_have_text("Aborted")
    page.get_by_label("Filter by outcome").select_option("Saved")
    expect(member := page.locator(".member")).to_have_text([re.compile("^kept.*Saved$")])
    member.click()
    expect(page.locator(".heading .badge.good")).to_have_text("Saved")
    expect(page.locator(".timeline")).to_contain_text("went on. It can be saved 1 more time.")
