"""The dashboard in headless Chromium. COPRA_SCREENSHOTS names a directory for pictures."""

import functools
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright
from servers import (
    ANY_PORT,
    CLIENT_PORTS,
    COPRA,
    HOST,
    TIMEOUT_SECONDS,
    Server,
    launch,
    output,
    query,
    start,
)

MARKUP = "<img src=x onerror=alert(1)><b>bold"
# To the browser, this name is the test's own machine, and no other name exists.
NAME = "db.example"
RESOLVER = f"MAP {NAME} {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}"

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    program = shutil.which("chromium")
    assert program, "Chromium is not installed"
    flags = [f"--host-resolver-rules={RESOLVER}", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A page on which a script's error, a dialog or a breach of policy fails the test."""
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.set_default_timeout(TIMEOUT_SECONDS * 1000)
    faults: list[str] = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.expose_function("fault", lambda text: faults.append(text))
    page.add_init_script(
        "addEventListener('securitypolicyviolation', e => fault(e.violatedDirective))"
    )
    yield page
    page.close()
    assert faults == []


def run(server: Server, *statements: str) -> None:
    with server.connect() as connection:
        for sql in statements:
            query(connection, sql)


def look(page: Page, name: str) -> None:
    """Check that the view fits a phone and a desktop, in dark and in light."""
    for width in (360, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme="dark" if width < 1000 else "light")
        page.evaluate("new Promise(requestAnimationFrame)")
        page.evaluate("new Promise(requestAnimationFrame)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if directory := os.environ.get("COPRA_SCREENSHOTS"):
            page.screenshot(path=f"{directory}/{name}-{width}.png", full_page=True)


def explain(page: Page, sql: str) -> Locator:
    page.get_by_role("link", name="Explain").click()
    expect(page.locator("#database")).to_have_value("test")
    page.fill("#sql", sql)
    page.press("#sql", "Control+Enter")
    return page.locator("#explained")


def first_square(strip: Locator) -> list[int]:
    """The red, green and blue near the corner of a strip's first region."""
    script = "c => [...c.getContext('2d').getImageData(2, 4, 1, 1).data.slice(0, 3)]"
    colour: list[int] = strip.locator("canvas").evaluate(script)
    return colour


def test_a_new_server_says_what_it_lacks(page: Page) -> None:
    with start("serve") as server:
        page.goto(server.dashboard)
        expect(page.locator("#kv-nodes tbody tr")).to_have_count(1)
        expect(page.locator("#rates")).to_contain_text("No statements in this period")
        look(page, "empty")
        page.get_by_role("link", name="Statements").click()
        expect(page.locator("#top")).to_contain_text("No statement has run")
        expect(page.locator("#slow")).to_contain_text("long_query_time")

        run(server, "select 1")
        expect(page.locator("#top-list tbody")).to_contain_text("?")
        page.get_by_role("link", name="Overview").click()
        for chart in ("#rates", "#latency"):
            expect(page.locator(f"{chart} path.line").first).to_be_attached()
    expect(page.locator("#notices")).to_contain_text("No connection")


def test_markup_stays_text(page: Page, server: Server) -> None:
    select = f"select * from `{MARKUP}` where name = '</code><script>alert(2)</script>'"
    run(
        server,
        f"create database `{MARKUP}`",
        f"create table `{MARKUP}` (name text)",
        "set long_query_time = 0",
        select,
    )
    injected = page.locator("body script, main img, dialog img, b:text-is('bold')")

    page.goto(server.dashboard)
    page.fill("#table-filter", "<IMG")
    expect(page.locator(".strip b")).to_have_text([f"test.{MARKUP}"])
    page.get_by_role("link", name="Statements").click()
    expect(page.locator("#top-list")).to_contain_text(MARKUP)
    row = page.locator("#slow-list tr", has_text=select)
    expect(row).to_be_visible()
    look(page, "statements")
    row.get_by_role("button", name="Plan").click()
    expect(page.locator("dialog pre")).to_have_text(select)
    expect(page.locator("dialog .cop .object")).to_contain_text(MARKUP)
    look(page, "slow-query")
    page.get_by_role("button", name="Close").click()
    expect(page.locator("dialog")).to_be_hidden()

    expect(explain(page, select)).to_contain_text("<script>alert(2)</script>")
    expect(page.locator("#database option", has_text=MARKUP)).to_have_count(1)
    expect(injected).to_have_count(0)
    failed = explain(page, f"select `{MARKUP}`")
    expect(failed).to_contain_text(f"Unknown column '{MARKUP}'")
    expect(injected).to_have_count(0)


def test_a_plan_is_a_tree_and_is_never_run(page: Page, server: Server) -> None:
    run(
        server,
        "create table t (id int primary key, n int)",
        "insert into t values (1, 1)",
    )
    join = (
        "select a.n, count(*) from t a join t b on a.n = b.n where b.id > 0 group by 1"
    )
    with server.connect() as connection:
        rows = query(connection, f"explain {join}")
    page.goto(server.dashboard)
    plan = explain(page, join)
    for kind, task in [("root", "root"), ("cop", "cop[kv]")]:
        names = [row[0].lstrip(" │├└─") for row in rows if row[2] == task]
        assert names
        expect(plan.locator(f".operator.{kind} b")).to_have_text(names)
    expect(plan.locator("li:has(> .root) > ul > li.remote > .cop")).to_have_count(2)
    look(page, "plan")

    expect(explain(page, "delete from t")).to_contain_text("Delete")
    expect(explain(page, "explain analyze delete from t")).to_contain_text("never")
    with server.connect() as connection:
        assert query(connection, "select * from t") == [(1, 1)]


def test_signing_in_and_losing_access(page: Page) -> None:
    with start("serve") as server, server.connect() as root:
        query(root, "create user ops identified by 'pä:ß密', app identified by 'pw'")
        query(root, "grant process on *.* to ops")
        query(root, "set password = 'secret'")

        def sign_in(user: str, password: str) -> None:
            page.fill("#user", user)
            page.fill("#password", password)
            page.press("#password", "Enter")

        page.goto(server.dashboard)
        sign_in("ops", "wrong")
        expect(page.locator("#sign-in-error")).to_contain_text("using password: YES")
        sign_in("app", "pw")
        expect(page.locator("#sign-in-error")).to_contain_text("PROCESS")
        look(page, "sign-in")
        sign_in("ops", "pä:ß密")
        expect(page.locator("#kv-nodes tbody tr")).to_have_count(1)
        assert page.evaluate("localStorage.length + sessionStorage.length") == 0
        assert page.context.cookies() == []

        query(root, "alter user ops account lock")
        expect(page.locator("#sign-in")).to_be_visible()
        expect(page.locator("#kv-nodes tbody tr")).to_have_count(0)


def test_no_password_is_asked_for_where_tls_is_needed(
    page: Page, server: Server
) -> None:
    # What a node tells a client beyond loopback, which a test on loopback cannot be.
    refusal = {"code": 3159, "message": "use TLS"}
    page.route("**/api/*", lambda route: route.fulfill(status=403, json=refusal))
    page.goto(server.dashboard)
    secure = server.dashboard.replace("http:", "https:")
    expect(page.locator("#notices a")).to_have_attribute("href", secure)
    expect(page.locator("#sign-in")).to_be_hidden()


def test_another_site_gets_nothing(
    browser: Browser, server: Server, tmp_path: Path
) -> None:
    handler = functools.partial(SimpleHTTPRequestHandler, directory=str(tmp_path))
    with ThreadingHTTPServer((HOST, 0), handler) as site, browser.new_page() as page:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://{HOST}:{site.server_port}/")
        route = f"{server.dashboard}api/slow-queries"
        read = "url => fetch(url).then(answer => answer.text(), () => null)"
        assert page.evaluate(read, route) is None
        with page.expect_response(route) as followed:
            page.evaluate("url => { location = url }", route)
        assert followed.value.status == 403
        site.shutdown()

        page.goto(server.dashboard.replace(HOST, NAME))
        expect(page.locator("#notices")).to_contain_text("only to an IP address")
        expect(page.locator("#sign-in")).to_be_hidden()


def test_under_tls_the_node_may_have_a_name(browser: Browser, tmp_path: Path) -> None:
    certs = ["--certs-dir", str(tmp_path / "certs")]
    output([COPRA, "certs", *certs, "--host", NAME])
    flags = [*certs, "--data-dir", str(tmp_path / "data"), *CLIENT_PORTS]
    with (
        launch("serve", *flags) as (_, addrs),
        # The browser does not know the new authority.
        browser.new_page(ignore_https_errors=True) as page,
    ):
        page.goto(f"https://{addrs['http'].replace(HOST, NAME)}/")
        expect(explain(page, "select 1").locator(".root").first).to_be_visible()


def test_the_map_holds_ten_thousand_regions(page: Page) -> None:
    with start("serve") as server:
        split = "split table big between ({}) and ({}) regions 1000"
        run(
            server,
            "create table big (id int primary key)",
            *(split.format(at, at + 1000) for at in range(0, 10_000, 1000)),
        )
        with server.connect() as connection:
            regions = [row[0] for row in query(connection, "show table big regions")]
        assert len(regions) > 9990

        page.goto(server.dashboard)
        strip = page.locator(".strip", has_text="test.big")
        expect(strip).to_contain_text(f"{len(regions):,} regions")
        strip.locator("canvas").focus()
        for region in regions[:3]:
            page.keyboard.press("ArrowRight")
            expect(page.locator("#region-detail b")).to_have_text(f"Region {region}")
        look(page, "large")


def test_a_cluster_as_it_fails(page: Page, tmp_path: Path) -> None:
    def stateful(name: str) -> list[str]:
        return ["--addr", ANY_PORT, "--data-dir", str(tmp_path / name)]

    with ExitStack() as stack:
        coordinator, addrs = stack.enter_context(launch("coordinator", *stateful("c")))
        join = ["--coordinator", addrs["addr"]]
        _, addrs = stack.enter_context(launch("sql-node", *join, *CLIENT_PORTS))
        server = Server.at(addrs)
        page.goto(server.dashboard)
        expect(page.locator("#notices")).to_contain_text("waiting to join")

        kv_nodes = [
            stack.enter_context(launch("kv-node", *join, *stateful(z), "--zone", z))[0]
            for z in ("east", "west", "north")
        ]
        expect(page.locator("#kv-nodes .badge.good")).to_have_count(3)
        expect(page.locator("#kv-nodes")).to_contain_text("north")
        run(
            server,
            "create table t (id int primary key)",
            "split table t between (0) and (120) regions 12",
        )
        strip = page.locator(".strip", has_text="test.t")
        expect(strip).to_contain_text("12 regions")
        expect(page.locator("#notices")).to_be_empty()
        trouble = [0xD3, 0x22, 0x2F]
        assert first_square(strip) != trouble

        kv_nodes[0].kill()
        expect(page.locator("#kv-nodes tr", has_text="east")).to_contain_text("down")
        expect(page.locator("#region-legend")).to_contain_text("12 under-replicated")
        assert first_square(strip) == trouble
        strip.locator("canvas").hover(position={"x": 5, "y": 5})
        expect(page.locator("#region-detail")).to_contain_text("2 of 3 sound")
        look(page, "degraded")

        coordinator.kill()
        expect(page.locator("#notices")).to_contain_text("The cluster is unavailable")
        expect(page.locator("#nodes")).to_contain_class("stale")
        look(page, "unavailable")
        page.get_by_role("link", name="Statements").click()
        expect(page.locator("#top-list")).to_contain_text("create table")
        for process in kv_nodes:
            process.kill()
