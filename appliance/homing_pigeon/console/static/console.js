// Keep the page up to date, and send its forms without a reload. The server makes all the HTML.

import { patch, showEnds } from "./patch.js";

const REFRESH_MS = 1000;
const TIMEOUT_MS = 30_000;
const NOTICE_MS = 8000;
const SETTLE_MS = 800;
const NO_CONSOLE = "The console does not answer, so this page may be out of date. Is `pigeon console` still running?";
const SIGNED_OUT = "The console was restarted. Open the new address that it printed.";

const byId = (id) => document.getElementById(id);
let version = null; // the ETag of what is on the page
let latest = 0; // counts requests, so that a slow answer never replaces a newer one
let acting = false;
let noticeTimer, settleTimer, typingTimer;

async function load(address, options) {
  const response = await fetch(address, options);
  return [response, new DOMParser().parseFromString(await response.text(), "text/html")];
}

async function refresh() {
  const request = ++latest;
  let trouble = "";
  try {
    const headers = version ? { "If-None-Match": version } : {};
    const [response, page] = await load(location.href, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (request !== latest) return;
    if (page.getElementById("page")) show(response, page, { keepShown: true });
    else if (response.status !== 304) trouble = response.status === 403 ? SIGNED_OUT : NO_CONSOLE;
  } catch {
    trouble = NO_CONSOLE;
  }
  byId("offline").hidden = !trouble;
  if (byId("offline").textContent !== trouble) byId("offline").textContent = trouble;
}

function show(response, page, { keepShown }) {
  version = response.headers.get("ETag");
  const shown = byId("review")?.dataset.shown;
  if (keepShown && shown && shown !== page.getElementById("review")?.dataset.shown) {
    // Apply is bound to the diff that the owner has been reading, so a newer one never slips into its place.
    document.querySelector(".outdated").hidden = !page.getElementById("review");
    page.getElementById("content").replaceWith(byId("content").cloneNode(true));
  }
  const before = decisions();
  document.title = page.title;
  patch(byId("page"), page.getElementById("page"));
  if (!before.startsWith(decisions()) && !(before && decisions().startsWith(before))) holdButtons();
}

function decisions() {
  return [...document.querySelectorAll("[data-decision]")].map((card) => card.id).join();
}

// When cards have moved, a click that was meant for one must not land on another.
function holdButtons() {
  const buttons = document.querySelectorAll("[data-decision] button");
  for (const button of buttons) button.disabled = true;
  clearTimeout(settleTimer);
  settleTimer = setTimeout(() => buttons.forEach((button) => (button.disabled = false)), SETTLE_MS);
}

function tell(text, failed) {
  clearTimeout(noticeTimer);
  byId("notice").textContent = text;
  byId("notice").classList.toggle("bad", failed);
  noticeTimer = setTimeout(() => (byId("notice").textContent = ""), failed ? 3 * NOTICE_MS : NOTICE_MS);
}

async function act(form, button) {
  const body = new URLSearchParams(new FormData(form));
  acting = true;
  latest++;
  button.disabled = true;
  try {
    const [response, page] = await load(form.action, { method: "POST", body });
    if (response.ok) {
      const path = new URL(response.url).pathname;
      history[path === location.pathname ? "replaceState" : "pushState"](null, "", path);
      form.reset();
      show(response, page, { keepShown: false });
      tell(page.getElementById("notice").textContent, false);
    } else {
      tell(page.getElementById("problem")?.textContent ?? (response.status === 403 ? SIGNED_OUT : NO_CONSOLE), true);
    }
  } catch {
    tell("The console did not answer, so this may not have been done.", true);
  } finally {
    acting = button.disabled = false;
    document.querySelector(":popover-open")?.hidePopover();
    if (document.activeElement === document.body) (button.isConnected ? button : byId("main")).focus({ preventScroll: true });
  }
}

function filter(form) {
  const chosen = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", `${form.action}?${chosen}`);
  version = null;
  refresh();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" && form.id !== "filters") return;
  event.preventDefault();
  if (form.id === "filters") filter(form);
  else act(form, form.querySelector("button"));
});
document.addEventListener("input", ({ target }) => {
  if (target.form?.id !== "filters") return;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(filter, target.type === "search" ? 200 : 0, target.form);
});
document.addEventListener("keydown", (event) => {
  const field = document.querySelector("#filters input, [name=question]");
  if (event.key !== "/" || !field || event.target.matches("input, select")) return;
  event.preventDefault();
  field.focus();
});
addEventListener("popstate", () => {
  version = null;
});

localStorage.setItem("base", document.body.dataset.base);
showEnds(document.body);
tell(byId("notice").textContent, false);

async function keepFresh() {
  // A hidden tab still shows the number of held jobs in its title, and asks less often.
  await new Promise((resolve) => {
    setTimeout(resolve, document.hidden ? 15 * REFRESH_MS : REFRESH_MS);
    document.onvisibilitychange = resolve;
  });
  if (!acting) await refresh();
  keepFresh();
}
keepFresh();
