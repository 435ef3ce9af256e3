// The server draws every page. This script only refreshes pages in place, shows local times and helps with
// charts and forms, so everything but the refreshing works without it.
"use strict";

const REFRESH_MS = 5000;
// While a page waits for something, such as a first share or newer figures, it asks sooner.
const PENDING_REFRESH_MS = 1500;
const TIMEOUT_MS = 10000;
const BEHIND_AFTER_MS = 15000;
const STALE_AFTER_MS = 30000;
const TYPING_PAUSE_MS = 200;

// Times

const TIME_STYLES = {
  clock: { hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  day: { month: "short", day: "numeric" },
  full: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" },
};
const formats = Object.fromEntries(
  Object.entries(TIME_STYLES).map(([style, options]) => [style, new Intl.DateTimeFormat(undefined, options)]),
);

function ago(date) {
  const seconds = (Date.now() - date) / 1000;
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= size) return `${Math.floor(seconds / size)} ${unit} ago`;
  }
  return "just now";
}

function showLocalTimes(root) {
  for (const element of root.querySelectorAll("time[data-style]")) {
    const date = new Date(element.dateTime);
    element.textContent = element.dataset.style === "ago" ? ago(date) : formats[element.dataset.style].format(date);
    element.title = date.toLocaleString();
  }
}

// Refreshing

// Make `old` look like `fresh` by changing only what differs, so that focus, scrolling and selections stay.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  // Whether a fold is open is the reader's choice.
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const focused = document.activeElement;
  const byId = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  const children = [...fresh.childNodes];
  children.forEach((child, index) => {
    const present = old.childNodes[index] ?? null;
    // A row with an id keeps its element when the order changes.
    const match = child.id ? byId.get(child.id) : present?.id ? null : present;
    if (!match || match !== present) old.insertBefore(match ?? child, present);
    if (match) morph(match, child);
  });
  while (old.childNodes.length > children.length) old.lastChild.remove();
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

let figuresFrom = Date.now() - 1000 * Number(document.body.dataset.age);
let failure = "";
let timer = null;
let latestRequest = 0;

function showFreshness() {
  const banner = document.getElementById("stale");
  const isStale = Boolean(failure) || Date.now() - figuresFrom > STALE_AFTER_MS;
  const when = formats.full.format(figuresFrom);
  const text = isStale ? `These figures are stale: they are from ${when}. ${failure || "Updating…"}` : "";
  // A screen reader repeats an alert whenever its text is set.
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !isStale;
  document.body.classList.toggle("is-stale", isStale);
  document.getElementById("updated").textContent = ` · figures from ${when}`;
}

// Return the page as it is now, or a sentence that says why not.
async function fetchPage() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.redirected) return "Your sign-in has ended; load the page again to sign in.";
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.ok) return page;
    return page.querySelector("main [role=alert]")?.textContent ?? "The coordinator is not answering.";
  } catch {
    return "The coordinator is not answering.";
  }
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const page = await fetchPage();
  if (request !== latestRequest) return;
  failure = typeof page === "string" ? page : "";
  if (!failure) {
    showLocalTimes(page);
    figuresFrom = Date.now() - 1000 * Number(page.body.dataset.age);
    for (const region of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(region.id);
      if (fresh) morph(region, fresh);
    }
  }
  showFreshness();
  scheduleRefresh();
}

function scheduleRefresh() {
  const isBehind = !failure && Date.now() - figuresFrom > BEHIND_AFTER_MS;
  const delay = isBehind || document.querySelector("[data-pending]") ? PENDING_REFRESH_MS : REFRESH_MS;
  // A hidden tab asks for nothing, and catches up when it is shown.
  timer = setTimeout(() => document.hidden || refresh(), delay);
}

function showInPlace(address) {
  history.replaceState(null, "", address);
  refresh();
}

function applyFilters(form) {
  const query = new URLSearchParams(location.search);
  for (const name of ["page", "after"]) query.delete(name);
  for (const [name, value] of new FormData(form)) value ? query.set(name, value) : query.delete(name);
  showInPlace(`${location.pathname}?${query}`);
}

function startRefreshing() {
  showFreshness();
  scheduleRefresh();
  setInterval(showFreshness, 1000);
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) return;
    showFreshness();
    refresh();
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-in-place]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (link.closest(".pager")) link.closest("section, [data-live]").scrollIntoView();
    showInPlace(link.href);
  });
  for (const form of document.querySelectorAll("form[data-in-place]")) {
    let typing = null;
    form.addEventListener("input", () => {
      clearTimeout(typing);
      typing = setTimeout(applyFilters, TYPING_PAUSE_MS, form);
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      applyFilters(form);
    });
  }
}

// Charts

function showReading(event) {
  document.querySelector(".reading")?.remove();
  const plot = event.target.closest?.(".plot");
  if (!plot) return;
  const box = plot.getBoundingClientRect();
  const distance = ([place]) => Math.abs(place - (event.clientX - box.left) / box.width);
  const readings = JSON.parse(plot.closest(".chart").dataset.readings);
  const [place, seconds, text] = readings.reduce((best, each) => (distance(each) < distance(best) ? each : best));
  const marker = plot.appendChild(document.createElement("div"));
  marker.className = "reading";
  marker.style.setProperty("--place", `${100 * place}%`);
  const when = `${formats.day.format(1000 * seconds)} ${formats.clock.format(1000 * seconds)}`;
  marker.appendChild(document.createElement("span")).textContent = `${when}\n${text}`;
}

// Forms

function startEditor(textarea) {
  const gutter = textarea.parentElement.querySelector(".gutter");
  const buttons = [...document.querySelectorAll("[data-line]")];
  const numberLines = (wrongLines) => {
    gutter.replaceChildren(
      ...textarea.value.split("\n").map((_, index) => {
        const number = document.createElement(wrongLines.includes(index + 1) ? "mark" : "span");
        number.textContent = index + 1;
        return number;
      }),
    );
    gutter.scrollTop = textarea.scrollTop;
  };
  numberLines(buttons.map((button) => Number(button.dataset.line)));
  textarea.addEventListener("input", () => {
    if (gutter.children.length !== textarea.value.split("\n").length) numberLines([]);
  });
  textarea.addEventListener("scroll", () => (gutter.scrollTop = textarea.scrollTop));
  for (const button of buttons) {
    button.addEventListener("click", () => {
      const lines = textarea.value.split("\n");
      const index = Math.min(Number(button.dataset.line), lines.length) - 1;
      const start = lines.slice(0, index).reduce((length, line) => length + line.length + 1, 0);
      textarea.focus();
      textarea.setSelectionRange(start, start + lines[index].length);
      textarea.scrollTop = (index - 3) * parseFloat(getComputedStyle(textarea).lineHeight);
    });
  }
  textarea.addEventListener("input", () => textarea.form.toggleAttribute("data-unsaved", true));
}

function warnOfUnsavedWork() {
  document.addEventListener("submit", (event) => event.target.removeAttribute("data-unsaved"));
  addEventListener("beforeunload", (event) => document.querySelector("[data-unsaved]") && event.preventDefault());
}

showLocalTimes(document);
if ("age" in document.body.dataset) startRefreshing();
for (const name of ["pointermove", "pointerdown"]) document.addEventListener(name, showReading);
document.querySelectorAll(".editor textarea").forEach(startEditor);
warnOfUnsavedWork();
