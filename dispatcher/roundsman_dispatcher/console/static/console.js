// Live updates and shortcuts. Every page and form works without this file.

const REFRESH_MS = 2000;
const NEWS_MS = 150;
const NOT_YET_MS = 1200;
const LIVE_TEXT_CHARS = 20000;
const FIELDS = "input:not([type=hidden]), textarea, select";

const main = document.querySelector("main");
const offline = document.getElementById("offline");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Changes `shown` in place to match `fresh`. No node is moved, since that would drop its focus.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.matches(`${FIELDS}, [data-own]`)) return;
  copyAttributes(shown, fresh);
  let next = shown.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const match = findMatch(wanted, next);
    if (match) {
      while (next !== match) next = removeUnlessInUse(next);
      next = match.nextSibling;
      patch(match, wanted);
    } else {
      shown.insertBefore(wanted, next);
    }
  }
  while (next) next = removeUnlessInUse(next);
}

function copyAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

const idOf = (node) => node.getAttribute?.("id") ?? node.getAttribute?.("data-key");

// Finds the shown node that matches a fresh one. The search for a node with no id stops at any id.
function findMatch(wanted, node) {
  const id = idOf(wanted);
  for (; node; node = node.nextSibling) {
    const itsId = idOf(node);
    if (node.nodeName === wanted.nodeName && itsId === id) return node;
    if (itsId && !id) break;
  }
  return null;
}

// Whether someone has typed or picked something in it. The back button fills fields with no event.
function holdsInput(node) {
  return [...node.querySelectorAll("[name*=':']:is(input, textarea)")].some(
    (field) =>
      field.matches("[data-keep]") ||
      field.value !== field.defaultValue ||
      field.checked !== field.defaultChecked,
  );
}

// Removes a node, unless someone is using it: then it stays, marked as out of date.
function removeUnlessInUse(node) {
  const next = node.nextSibling;
  if (!(node instanceof Element)) node.remove();
  else if (node.matches("[data-keep]")) return next;
  else if (node.contains(document.activeElement) || holdsInput(node)) {
    node.classList.add("stale");
  } else node.remove();
  return next;
}

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(15000) });
  if (new URL(response.url).pathname.endsWith("/sign-in")) {
    throw new Error("You are signed out, so this page has stopped updating.", { cause: "signed out" });
  }
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

async function refresh() {
  const response = await get(main.dataset.refresh);
  if (response.status === 204) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  guardMovedButtons(() => patch(main, page.querySelector("main")));
}

// A button that an update has moved may now be under a pointer that was aimed at another.
function guardMovedButtons(update) {
  const position = (button) => JSON.stringify(button.getBoundingClientRect());
  const buttons = [...main.querySelectorAll("button:not(.harmless)")];
  const before = buttons.map(position);
  update();
  for (const button of buttons.filter((each, index) => position(each) !== before[index])) {
    button.animate({ opacity: [0.55, 0.55], pointerEvents: ["none", "none"] }, NOT_YET_MS);
  }
}

let textPosition = 0;

async function followRun() {
  const followed = main.dataset.version;
  const news = await (await get(`${main.dataset.news}&position=${textPosition}`)).json();
  if (news.stepped) {
    const began = performance.now();
    await refresh();
    await pause(performance.now() - began); // a long trace must not keep the dispatcher busy
  }
  // A sub-agent's step adds a row, but leaves the run's own version, and so its text, as they were.
  if (main.dataset.version !== followed) {
    textPosition = 0;
    return;
  }
  textPosition = news.position;
  const live = main.querySelector(".live");
  if (live && news.reset) live.textContent = "";
  if (live && news.text) live.textContent = (live.textContent + news.text).slice(-LIVE_TEXT_CHARS);
}

async function stayLive() {
  while (main.dataset.refresh) {
    await pause(main.dataset.news ? NEWS_MS : (main.dataset.everyMs ?? REFRESH_MS));
    if (document.hidden) continue;
    try {
      await (main.dataset.news ? followRun() : refresh());
      offline.hidden = true;
    } catch (error) {
      const signedOut = error.cause === "signed out";
      offline.textContent = signedOut ? error.message : "This page is out of date. Trying again…";
      offline.hidden = false;
      if (signedOut) {
        document.getElementById("sign-in-again").hidden = false;
        return;
      }
      await pause(REFRESH_MS);
    }
  }
}

// Puts the whole of a value in place of its start. If that fails, the link to its page is left.
async function loadValue(details) {
  const box = details.lastElementChild;
  if (!details.open || box.matches("[data-own]")) return;
  box.toggleAttribute("data-own", true);
  box.ariaBusy = "true";
  try {
    const html = await (await get(details.dataset.src)).text();
    box.replaceChildren(...new DOMParser().parseFromString(html, "text/html").body.childNodes);
  } catch {
    box.toggleAttribute("data-own", false);
  }
  box.ariaBusy = null;
}

// The event does not bubble, so it is caught on its way down.
main.addEventListener("toggle", ({ target }) => target.dataset.src && loadValue(target), true);
main.querySelectorAll("details[data-src][open]").forEach(loadValue);

function moveAmongRows(step) {
  const rows = [...main.querySelectorAll("[data-row]")];
  const at = rows.findIndex((row) => row.closest("li").contains(document.activeElement));
  rows[Math.max(0, at + step)]?.focus();
}

const SHORTCUTS = {
  j: () => moveAmongRows(1),
  k: () => moveAmongRows(-1),
  "/": () => (main.querySelector("#filters :is(select, input)") ?? document.getElementById("search"))?.focus(),
};

document.addEventListener("keydown", (event) => {
  const plain = !(event.ctrlKey || event.metaKey || event.altKey || event.target.matches(FIELDS));
  if (plain && SHORTCUTS[event.key]) {
    event.preventDefault();
    SHORTCUTS[event.key]();
  }
});

// A button takes what is typed along to the next page. A link or a closed tab cannot, so ask first.
let posting = false;
main.addEventListener("submit", () => (posting = true));
addEventListener("beforeunload", (event) => {
  if (!posting && holdsInput(main)) event.preventDefault();
  posting = false;
});

stayLive();
