import pytest

from tests.support.web.console import Site

SVG = b'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 4 1"/>'

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


def test_the_logo_and_the_colour_are_served_under_static_at_addresses_that_change_with_them(make_web_app, tmp_path):
    addresses = set()
    for content, colour in ((SVG, "#0a7d55"), (SVG + b"\n", "#7d0a55")):
        (tmp_path / "Logo.SVG").write_bytes(content)
        stranger = Site(make_web_app(logo=tmp_path / "Logo.SVG", accent_color=colour, app_name="Acme")).stranger()
        page = stranger.get("/login").html
        image, sheet = page.select_one("img[alt=Acme]")["src"], page.select("link[rel=stylesheet]")[-1]["href"]

        logo = stranger.get(image)
        assert (logo.body, logo.content_type) == (content, "image/svg+xml")
        assert "sandbox" in logo.headers["Content-Security-Policy"]
        assert f"--accent: light-dark({colour}, " in stranger.get(sheet).text
        addresses |= {image, sheet}

    assert [address.startswith("/static/") for address in addresses] == [True] * 4


def test_the_api_reference_has_the_name_the_logo_and_the_colour(make_web_app, tmp_path):
    (tmp_path / "logo.svg").write_bytes(SVG)
    stranger = Site(make_web_app(logo=tmp_path / "logo.svg", accent_color="#0a7d55", app_name="Acme & Co")).stranger()

    page = stranger.get("/api/v1/docs").html

    assert page.title.text == "API reference · Acme & Co"
    assert stranger.get(page.select_one("img[alt='Acme & Co']")["src"]).body == SVG
    assert "--link: " in stranger.get(page.select_one("link[rel=stylesheet]")["href"]).text
    assert "webhooks-admin" not in page.nav.text
