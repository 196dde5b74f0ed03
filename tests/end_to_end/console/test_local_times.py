from playwright.sync_api import expect


def test_a_time_from_a_list_finds_its_row_when_it_is_pasted_into_the_filters(install, browser):
    installation = install().start(workers=0)
    name, password = installation.create_operator()
    installation.api.publish()
    with browser.new_context(timezone_id="Asia/Kolkata") as context:
        page = context.new_page()
        page.goto(f"{installation.url}/messages")
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        expect(page.locator("tbody time")).to_contain_text("GMT+5:30")

        shown = page.locator("tbody time").inner_text()
        page.get_by_label("Since").fill(shown)
        page.get_by_label("Before").fill(shown)
        page.get_by_role("button", name="Filter").click()

        page.wait_for_url("**/messages?since=*")
        expect(page.locator("tbody time")).to_have_text(shown)
