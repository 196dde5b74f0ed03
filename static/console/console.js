// Adds local times, copy buttons and regions that refresh themselves. Every page also works without JavaScript.
"use strict";

const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const day = { month: "short", day: "numeric" };
// Times include their UTC offset, so that they keep their meaning when they are pasted into a filter.
const exact = { ...day, ...clock, second: "2-digit", timeZoneName: "shortOffset" };
const formats = Object.fromEntries(
  Object.entries({
    "": exact,
    year: { year: "numeric", ...exact },
    day,
    hour: clock,
  }).map(([name, options]) => [name, new Intl.DateTimeFormat("en", options)]),
);

function enhance(root) {
  for (const time of root.querySelectorAll("time[data-local]")) {
    const at = new Date(time.dateTime);
    const format = time.dataset.local || (at.getFullYear() === new Date().getFullYear() ? "" : "year");
    time.textContent = formats[format].format(at);
    time.title = time.dateTime;
  }
  for (const zone of root.querySelectorAll("[data-zone]")) zone.textContent = formats.day.resolvedOptions().timeZone;
  // Browsers offer the clipboard only on https and on localhost, and in a frame only if its page allows that.
  const canCopy = navigator.clipboard && document.featurePolicy?.allowsFeature("clipboard-write") !== false;
  for (const button of root.querySelectorAll("[data-copy]")) button.hidden = !canCopy;
}

// Updates `old` to match `fresh`. Only the nodes that differ are replaced, which preserves text selections, scroll
// positions and a click in progress.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.cloneNode().isEqualNode(fresh.cloneNode())) morphChildren(old, fresh);
  else old.replaceWith(fresh);
}

function morphChildren(old, fresh) {
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  if (olds.length === freshes.length) olds.forEach((child, index) => morph(child, freshes[index]));
  else old.replaceChildren(...freshes);
}

async function refresh(region) {
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
  if (response.status >= 500) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById(region.id);
  if (!fresh) return location.reload(); // the session or portal link has ended, and the reloaded page says so
  enhance(page);
  // Keep the original form id, so that the server recognises a second click after a refresh as a repeated submission.
  const formId = document.querySelector("[name=form_id]");
  for (const input of fresh.querySelectorAll("[name=form_id]")) input.value = formId?.value ?? input.value;
  for (const details of region.querySelectorAll("details[id]")) {
    page.getElementById(details.id)?.toggleAttribute("open", details.open);
  }
  const focused = document.activeElement;
  morphChildren(region, fresh);
  const [freezes, freshFreezes] = [document, page].map((root) => root.getElementById("freezes"));
  if (freezes && freshFreezes) morphChildren(freezes, freshFreezes);
  if (!focused.isConnected) {
    const twin = [...region.querySelectorAll(focused.tagName)].find((element) => element.isEqualNode(focused));
    twin?.focus({ preventScroll: true });
  }
  region.dataset.live = fresh.dataset.live;
}

async function keepLive(region) {
  while (region.dataset.live) {
    await new Promise((resolve) => setTimeout(resolve, region.dataset.live * 1000));
    if (document.hidden) continue;
    const failed = await refresh(region).then(
      () => false,
      () => true,
    );
    document.getElementById("offline").hidden = !failed;
  }
}

document.addEventListener("click", async ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(target)) menu.open = false;
  const button = target.closest("[data-copy]");
  if (!button) return;
  await navigator.clipboard.writeText(button.dataset.copy);
  button.firstElementChild.className = "bi bi-check-lg";
  setTimeout(() => (button.firstElementChild.className = "bi bi-copy"), 1500);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
  if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
});

// On a preview page, nothing that is typed into the selection is lost by leaving it through another control.
const selection = document.getElementById("selection");
if (selection) {
  const typed = () => new URLSearchParams(new FormData(selection));
  // A preset, such as "Last 7 days", replaces only the time range.
  const updatePresets = () => {
    for (const link of document.querySelectorAll("[data-preset]")) {
      const query = typed();
      query.set("since", new URLSearchParams(link.search).get("since"));
      query.delete("until");
      link.search = query;
    }
  };
  window.addEventListener("pageshow", updatePresets); // After Back, the browser refills the form without an input event.
  selection.addEventListener("input", () => {
    updatePresets();
    // Only a previewed selection can be started.
    document.querySelector("#form button")?.setAttribute("disabled", "");
    document.querySelector("[data-stale]")?.removeAttribute("hidden");
  });
  // Some buttons, such as Enable and "Test now", redirect back to this page.
  document.addEventListener("submit", ({ target }) => {
    const [path, returns] = target.action.split("?next=");
    if (returns) target.action = `${path}?${new URLSearchParams({ next: `${location.pathname}?${typed()}` })}`;
  });
}

// An edit form has autocomplete off, because old values that the browser refilled after Back would overwrite other
// people's changes. The hidden field `shown` holds fingerprints of the stored values that the user saw. Once `shown` is
// saved in the browser's history too, the server can detect the conflict, so refilling is turned on. See `EditForm`.
const shown = document.querySelector("[name=shown]");
if (shown) {
  const cameBack = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  const allowRefilling = () => {
    history.replaceState({ shown: shown.value }, "");
    shown.form.autocomplete = "on";
  };
  if (cameBack && history.state?.shown) {
    shown.value = history.state.shown;
    allowRefilling();
  }
  shown.form.addEventListener("input", allowRefilling, { once: true });
}

// Keeps "All on this page" in step with the row checkboxes. Its value lists every id, so it works without JavaScript too.
document.getElementById("several")?.addEventListener("change", ({ currentTarget, target }) => {
  const [all, ...boxes] = currentTarget.querySelectorAll("[name=ids]");
  if (target === all) for (const box of boxes) box.checked = all.checked;
  else all.checked = boxes.every((box) => box.checked);
});

// Leaves empty filters out of the URL, so that a shared link is short.
document.getElementById("filters")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

enhance(document);
document.querySelectorAll("[data-live]").forEach(keepLive);
document.querySelector("[aria-invalid]")?.focus();
