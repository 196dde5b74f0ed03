"""Helpers for pages in Chromium."""

from axe_playwright_python.sync_playwright import Axe


def figure(page, label):
    return page.locator(".stat").filter(has=page.get_by_text(label, exact=True)).locator(".figure")


class Inspector:
    """Collects serious axe-core accessibility findings in light and dark mode, and pages too wide for a phone."""

    def __init__(self, page):
        self.page, self.axe, self.findings = page, Axe(), []

    def look(self):
        page, wide = self.page, self.page.viewport_size
        page.wait_for_load_state()
        page.evaluate(self.axe.axe_script)
        # Dark mode changes only colours, so only the colour rules are run for it.
        for scheme, rules in (("dark", {"runOnly": ["color-contrast", "link-in-text-block"]}), ("light", {})):
            page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
            violations = page.evaluate("rules => axe.run(rules).then(results => results.violations)", rules)
            self.findings += [
                (page.title(), scheme, violation["id"], [node["html"] for node in violation["nodes"][:3]])
                for violation in violations
                if violation["impact"] in ("serious", "critical")
            ]
        page.set_viewport_size({"width": 375, "height": 700})
        if (width := page.evaluate("document.documentElement.scrollWidth")) > 375:
            self.findings.append((page.title(), f"{width} px wide on a phone"))
        page.set_viewport_size(wide)
