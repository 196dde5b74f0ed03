// Local times, copy buttons and live regions. Every page works without them.
"use strict";

const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const day = { month: "short", day: "numeric" };
// With its offset, a time means the same when it is pasted into a filter.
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

// Replaces only what differs, so that selections, scrolling and a click in progress survive.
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
  if (!fresh) return location.reload(); // which shows that the session or the link has ended
  enhance(fresh);
  // The page keeps its form id, or a second click after a refresh would not count as a repeat.
  const formId = document.querySelector("[name=form_id]");
  for (const input of fresh.querySelectorAll("[name=form_id]")) input.value = formId?.value ?? input.value;
  for (const details of region.querySelectorAll("details[id]")) {
    page.getElementById(details.id)?.toggleAttribute("open", details.open);
  }
  const focused = document.activeElement;
  morphChildren(region, fresh);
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

// What is started must be what was previewed.
document.getElementById("selection")?.addEventListener("input", ({ currentTarget }) => {
  document.querySelector("#form button")?.setAttribute("disabled", "");
  document.querySelector("[data-stale]")?.removeAttribute("hidden");
  // A button that comes back to this page keeps what has been typed.
  const typed = new URLSearchParams(new FormData(currentTarget));
  for (const form of document.querySelectorAll("form[action*='?next=']")) {
    form.action = `${form.action.split("?")[0]}?${new URLSearchParams({ next: `${location.pathname}?${typed}` })}`;
  }
});

// An edit form forbids the browser to refill it after Back, because earlier values would pass for fresh ones and
// undo other people's changes. Refilling is safe once the history also keeps `shown`, which says what they were typed
// over.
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

// Without this script, the box for a whole page sends all its ids itself.
document.getElementById("several")?.addEventListener("change", ({ currentTarget, target }) => {
  const [all, ...boxes] = currentTarget.querySelectorAll("[name=ids]");
  if (target === all) for (const box of boxes) box.checked = all.checked;
  else all.checked = boxes.every((box) => box.checked);
});

// Keeps blank filters out of the address, which people share.
document.getElementById("filters")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

enhance(document);
document.querySelectorAll("[data-live]").forEach(keepLive);
document.querySelector("[aria-invalid]")?.focus();
