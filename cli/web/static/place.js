// The user's place, which the address holds: the view, the chosen call, the zoom, the open rows,
// how much of each list is shown, and the scroll.

import { address } from "./api.js";
import { memory } from "./dom.js";

// Browsers limit how often the address may change. A few changes in a row are written at once,
// since a reload would miss one that is waiting.
const WRITE_EVERY_MS = 150;
const BURST_WRITES = 20;
const TOGGLED_MAX = 100;
// What tells one page from another. The other parameters are a place within the page.
const IDENTITY = ["session", "thread", "frame", "seq", "q"];

let [written, dueAt, timer] = [null, 0, 0];

function parse(hash) {
  const [, view, query] = hash.match(/^#?([^?]*)\??(.*)$/s);
  return { view: view || "sessions", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

const withoutBlanks = (parameters) =>
  Object.fromEntries(Object.entries(parameters).filter(([, value]) => (value ?? "") !== ""));

const pageOf = (view, parameters) =>
  address(view, Object.fromEntries(IDENTITY.map((name) => [name, parameters[name]])));

export const place = { view: null, parameters: {} };

export function readPlace() {
  clearTimeout(timer);
  const { view, parameters } = parse((written = location.hash));
  Object.assign(place, { view, parameters: withoutBlanks(parameters) });
  remember({});
}

// Change some parameters, without adding to the browser's history. Null removes one.
// A stream of changes, such as a scroll, gives `burst` 0 and so leaves the allowance to others.
export function remember(changes, burst = BURST_WRITES) {
  const { view } = place;
  const parameters = (place.parameters = withoutBlanks({ ...place.parameters, ...changes }));
  sessionStorage.setItem(pageOf(view, parameters), address(view, parameters));
  clearTimeout(timer);
  const wait = dueAt - burst * WRITE_EVERY_MS - performance.now();
  if (wait > 0) timer = setTimeout(write, wait);
  else write();
}

function write() {
  clearTimeout(timer);
  const hash = address(place.view, place.parameters);
  // After Back, the address is another page's before the router has heard of it.
  if (location.hash !== written || hash === written) return;
  history.replaceState(null, "", hash);
  [written, dueAt] = [location.hash, Math.max(dueAt, performance.now()) + WRITE_EVERY_MS];
}

// A link's whole address. Within a session it takes the chosen call along, unless it names one;
// a blank `call` is now. `main` is the main thread's call while another is chosen.
function complete(href, resumes) {
  const { view, parameters: given } = parse(href);
  const here = place.parameters;
  let to = given;
  if (to.session && to.session === here.session) {
    const main = here.thread ? here.main : (here.call ?? here.main);
    const names = "call" in to || "thread" in to;
    to = names ? { ...to } : { ...to, thread: here.thread, call: here.call };
    if (view === "context" && !to.thread) to.call = resumes ? main : to.call;
    else if (to.thread || !to.call) to.main = main;
  }
  to = withoutBlanks(to);
  const keepsZoom = view === "context" && to.session === here.session;
  const left = (resumes || keepsZoom) && sessionStorage.getItem(pageOf(view, to));
  if (!left) return address(view, to);
  const { call, main, ...rest } = parse(left).parameters;
  const moved = view === "context" && (!resumes || String(call) !== String(to.call));
  return address(view, { ...to, ...(moved ? { zoom: rest.zoom } : rest) });
}

export function navigate(href) {
  write();
  location.hash = complete(href, false);
}

// The place changes after links are drawn, so each is completed as it is about to be used. One
// with `data-resumes` leads back to where its page was left.
function onLink({ type, target }) {
  const link = target.closest?.('a[href^="#"]');
  if (!link) return;
  if (type === "click") write();
  link.dataset.to ??= link.getAttribute("href");
  link.setAttribute("href", complete(link.dataset.to, "resumes" in link.dataset));
}

const listIn = (name) => String(place.parameters[name] ?? "").split(",").filter(Boolean);

function replaceIn(name, isOld, entry) {
  const entries = [...listIn(name).filter((each) => !isOld(each)), entry].filter(Boolean);
  remember({ [name]: entries.slice(-TOGGLED_MAX).join(",") });
}

Object.assign(memory, {
  isOpen: (key, usually) => usually !== listIn(usually ? "shut" : "open").includes(key),
  setOpen(key, open, usually) {
    replaceIn(usually ? "shut" : "open", (each) => each === key, open !== usually && key);
  },
  shown(key) {
    const entry = listIn("more").find((each) => each.startsWith(`${key}:`));
    return Math.max(0, parseInt(entry?.slice(key.length + 1)) || 0);
  },
  setShown(key, rows) {
    replaceIn("more", (each) => each.startsWith(`${key}:`), `${key}:${rows}`);
  },
});

for (const type of ["pointerover", "pointerdown", "focusin", "click"])
  addEventListener(type, onLink, { capture: true });
addEventListener("beforeunload", write);
history.scrollRestoration = "manual";
