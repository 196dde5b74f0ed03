"""Tests double clicks, several tabs and several web processes, in Chromium."""

import contextlib
import re
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.network.nginx import start_nginx
from tests.support.network.receiver import respond
from tests.support.processes import free_port
from tests.support.waiting import wait_for


class SlowLink(socketserver.ThreadingTCPServer):
    """A proxy that forwards requests immediately, but delays the responses until the `open` event is set."""

    daemon_threads = True

    def __init__(self, listen):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.url = (
            ("127.0.0.1", int(listen.rpartition(":")[2])),
            f"http://127.0.0.1:{self.server_address[1]}",
        )
        self.posts, self.held, self.open = 0, 0, threading.Event()
        self.open.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, browser, address):
        with socket.create_connection(self.target) as server, contextlib.suppress(OSError):
            threading.Thread(target=self._answer, args=(server, browser), daemon=True).start()
            while data := browser.recv(65536):
                self.posts += data.startswith(b"POST ")
                server.sendall(data)

    def _answer(self, server, browser):
        with contextlib.suppress(OSError):
            while data := server.recv(65536):
                self.held += not self.open.is_set()
                self.open.wait()
                browser.sendall(data)
            browser.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()


def log_in(page, url, name, password):
    page.goto(url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def add_endpoint(tab, url):
    tab.get_by_role("link", name="Add endpoint").click()
    tab.get_by_label("URL", exact=True).fill(url)
    tab.get_by_role("button", name="Add endpoint").click()
    expect(tab.get_by_text("The endpoint is added")).to_be_visible()


def urls_of(installation, tenant):
    return [endpoint["url"] for endpoint in installation.api.call("GET", f"/tenants/{tenant}/endpoints")["data"]]


def test_two_links_in_two_tabs_keep_their_own_tenants_and_rights(install, page):
    installation, tabs, tokens = install().start(workers=0), {}, []
    long_name = "production." + "of-a-company-with-a-long-name" * 2
    for name, tenant, read_only in (
        ("full", "staging", False),
        ("looking", "staging", True),
        ("last", long_name, False),
    ):
        link = installation.api.call("POST", f"/tenants/{tenant}/portal-links", {"read_only": read_only})["url"]
        tokens.append(link.partition("token=")[2])
        tabs[name] = page.context.new_page()
        tabs[name].goto(link)

    add_endpoint(tabs["full"], "http://127.0.0.1:9/staging")
    for tab in tabs.values():
        tab.reload()
    tabs["looking"].get_by_role("link", name="127.0.0.1:9").click()

    assert (urls_of(installation, "staging"), urls_of(installation, long_name)) == (["http://127.0.0.1:9/staging"], [])
    expect(tabs["full"].get_by_role("button", name="Reveal secret")).to_be_visible()
    expect(tabs["looking"].get_by_role("heading", name="Settings")).to_be_visible()
    expect(tabs["looking"].get_by_role("button", name="Reveal secret")).to_have_count(0)
    assert [tab.url for tab in tabs.values() if any(token in tab.url for token in tokens)] == []
    # If the page refreshes itself between two clicks, the second click must still count as a repeat.
    form_ids = "[...new Set([...document.querySelectorAll('[name=form_id]')].map(input => input.value))]"
    [drawn] = tabs["full"].evaluate(form_ids)
    tabs["full"].evaluate("refresh(document.querySelector('[data-live]'))")
    assert tabs["full"].evaluate(form_ids) == [drawn]
    # On a phone, the tenant's name is within the screen, and each link of the menu can be scrolled into it.
    phone = tabs["last"]
    phone.set_viewport_size({"width": 320, "height": 700})
    expect(phone.locator(".who strong")).to_have_text(long_name)
    fits = """parts => parts.map(part => {
        part.scrollIntoView({inline: "center"});
        return scrollX === 0 && part.scrollWidth <= part.clientWidth && part.getBoundingClientRect().right <= 320;
    })"""
    assert set(phone.locator(".who strong, .links a").evaluate_all(fits)) == {True}


@pytest.mark.parametrize("javascript", [False, True])
def test_a_double_click_over_a_slow_link_makes_one_key_and_shows_it(install, browser, javascript):
    installation = install().start(workers=0)
    with SlowLink(installation.listen) as link, browser.new_context(java_script_enabled=javascript) as context:
        page = context.new_page()
        log_in(page, f"{link.url}/keys/new", *installation.create_operator())
        page.get_by_label("Name").fill("clicked-twice")
        button = page.get_by_role("button", name="Create key").bounding_box()
        link.open.clear()
        link.posts = 0

        for clicks in (1, 2):
            page.mouse.click(button["x"] + 9, button["y"] + 9)
            wait_for(lambda clicks=clicks: min(link.posts, link.held) >= clicks, "the answer to the click")
        link.open.set()

        key = page.locator("#value").inner_text()
        page.reload()
        assert (page.locator("#value").inner_text(), link.posts) == (key, 3)
    assert installation.cli("api-key", "list").stdout.count("clicked-twice") == 1
    installation.api.get("/tenants", headers={"Authorization": f"Bearer {key}"}).raise_for_status()


def test_a_form_that_races_in_two_processes_acts_once_and_one_that_breaks_off_logs_nothing(install, backend):
    installation = install(backend).start(workers=0)
    first, installation.listen = installation.url, f"127.0.0.1:{free_port()}"
    installation.url = f"http://{installation.listen}"
    installation.start_web()
    link = installation.api.call("POST", "/tenants/acme/portal-links", {})["url"]

    with httpx.Client(trust_env=False, verify=False, timeout=60) as client, ThreadPoolExecutor(6) as pool:
        path = client.get(link).next_request.url.path + "/new"
        with socket.create_connection(("127.0.0.1", httpx.URL(first).port)) as aborted:
            head = f"POST {path} HTTP/1.1\r\nHost: a\r\nCookie: webhooks_portal={link.partition('token=')[2]}\r\n"
            aborted.sendall(
                f"{head}Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 99\r\n\r\nurl=".encode()
            )
        for number in range(5):
            hidden = re.findall(r'name="(csrf_token|form_id)" value="(.*?)"', client.get(first + path).text)
            form = {**dict(hidden), "url": f"http://127.0.0.1:9/{number}"}
            answers = pool.map(lambda url, form=form: client.post(url + path, data=form), [first, installation.url] * 3)
            assert len({(answer.status_code, answer.next_request.url.path) for answer in answers}) == 1

    assert sorted(urls_of(installation, "acme")) == [f"http://127.0.0.1:9/{number}" for number in range(5)]
    assert [process.log for process in installation.processes if "Traceback" in process.log] == []


def test_the_console_works_behind_nginx_with_tls_on_postgresql_and_redis(install, browser, receiver, authority):
    port = free_port()
    public_url = f"https://127.0.0.1:{port}/hooks"
    installation = install("postgresql", public_url=public_url, trusted_proxies="127.0.0.2").start()
    nginx = start_nginx(installation, installation.directory, authority, port)
    nginx.wait_until((installation.directory / "pid").exists, "nginx listens")
    name, password = installation.create_operator()

    # Chromium cannot be told to trust the test's certificate authority.
    with browser.new_context(ignore_https_errors=True) as context:
        page, answers = context.new_page(), []
        context.on("response", lambda response: answers.append((response.status, response.url)))
        log_in(page, f"{public_url}/endpoints/new?tenant=acme", name, password)
        page.get_by_label("URL", exact=True).fill(receiver.script("/behind-nginx", respond(200)))
        # The session ends while the form is open.
        installation.cli("operator", "password", name, "--password-stdin", stdin=f"{password}\n")
        page.get_by_role("button", name="Add endpoint").click()
        expect(page.get_by_text("Your session had ended")).to_be_visible()
        log_in(page, page.url, name, password)
        page.get_by_role("button", name="Add endpoint").click()
        page.get_by_role("link", name="Send test").click()
        page.get_by_role("button", name="Send test").click()
        expect(page.locator("#test-result")).to_contain_text("The test succeeded")

        page.goto(f"{public_url}/tenants/portal-link?tenant=acme")
        page.get_by_role("button", name="Create link").click()
        customer = context.new_page()
        customer.goto(page.locator("#value").inner_text())
        add_endpoint(customer, "http://127.0.0.1:9/from-the-portal")
        cookies = context.cookies()
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_text("You are logged out")).to_be_visible()

    assert len(receiver.received("/behind-nginx")) == 1
    assert len(urls_of(installation, "acme")) == 2
    assert [(status, url) for status, url in answers if status >= 400 or not url.startswith(public_url)] == []
    assert {(one["secure"], one["httpOnly"], one["path"][:6]) for one in cookies} == {(True, True, "/hooks")}
