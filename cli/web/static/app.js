// The router, and the pulse that keeps a view live.
//
// A view is an async function of the address's parameters. It gives a `title` and `nodes`, and may
// give `attached`, `onKey` and `close`. When events arrive it is opened again, unless it gives
// `update`: an async function that loads all that is new, and returns a function that draws it.

import { address, connection, get, restAfter } from "./api.js";
import { auditView, reductionView } from "./audit.js";
import { contextView } from "./context.js";
import { fill, h, notice, safe } from "./dom.js";
import { framesView, logView } from "./frames.js";
import { forgetEvents } from "./items.js";
import { navigate, place, readPlace, remember } from "./place.js";
import { redraw } from "./redraw.js";
import { searchView } from "./search.js";
import { sessionsView } from "./sessions.js";

const PULSE_MS = 1000;
const VIEWS = new Map(
  Object.entries({
    sessions: sessionsView,
    context: contextView,
    frames: framesView,
    log: logView,
    audit: auditView,
    reduction: reductionView,
    search: searchView,
  }),
);

const main = document.getElementById("view");
const trouble = document.getElementById("trouble");
const search = document.getElementById("search");
const keys = document.getElementById("keys");
let current = {};
let released = null;
let seenFailures = 0;

const placeNow = () => address(place.view, { ...place.parameters, y: null });

function failure({ message }) {
  const back = h("a", { href: address("sessions"), "data-resumes": true }, "Back to the sessions");
  return { title: "Error", nodes: notice("This cannot be shown", message, back), failed: true };
}

const isOutage = (error) => !(error.cause === 400 || error.cause === 404);

function takePulse() {
  return get("pulse", { session: place.parameters.session }).catch((error) => {
    if (isOutage(error)) throw error;
    return { basis: error.message };
  });
}

async function open(visit, pulse) {
  if (visit !== current) return {};
  // A prefix may fit a second session tomorrow, so the address gets the whole id.
  if (pulse.session) remember({ session: pulse.session });
  if (pulse.frame) remember({ [place.view === "log" ? "frame" : "thread"]: pulse.frame });
  if (pulse.basis !== visit.pulse?.basis) forgetEvents();
  const build = VIEWS.get(place.view);
  if (!build) return failure({ message: "No view has this address." });
  return build(place.parameters).catch((error) => {
    if (isOutage(error)) throw error;
    return failure(error);
  });
}

function attach(visit, view) {
  visit.view?.close?.();
  visit.view = view;
  document.title = `${safe(view.title)} · evs`;
  fill(main, view.nodes);
  view.attached?.();
}

function scrollToPlace() {
  const { y } = place.parameters;
  const target = main.querySelector(".target mark") ?? main.querySelector(".target");
  target?.scrollIntoView({ block: "center" });
  if (y != null || !target) scrollTo(0, Number(y) || 0);
}

async function route() {
  current.view?.close?.();
  const visit = (current = {});
  readPlace();
  const { session, q } = place.parameters;
  search.q.placeholder = session ? "Search, or ask why it is gone" : "Search every session";
  search.q.value = place.view === "search" ? (q ?? "") : "";
  main.setAttribute("aria-busy", "true");
  let view;
  try {
    const pulse = await takePulse();
    view = await open(visit, pulse);
    visit.pulse = pulse;
  } catch (error) {
    view = failure(error);
  }
  if (visit !== current) return view.close?.();
  attach(visit, view);
  main.removeAttribute("aria-busy");
  if (document.activeElement !== search.q || place.view === "search")
    main.focus({ preventScroll: true });
  scrollToPlace();
}

async function beat() {
  const visit = current;
  if (document.hidden || !visit.view) return;
  const [pulse, failures] = [await takePulse(), connection.failures];
  if (visit !== current) return;
  // After a request has had no answer, nothing on the page is trusted to match the rest.
  const isSound = pulse.basis === visit.pulse?.basis && failures === seenFailures;
  if (isSound && pulse.head !== visit.pulse.head && visit.view.update) {
    const draw = await visit.view.update();
    await released?.promise;
    if (visit !== current) return;
    redraw(draw);
  } else if (!isSound || pulse.head !== visit.pulse.head) {
    const [before, wasFailed] = [placeNow(), visit.view.failed];
    const view = await open(visit, pulse);
    await released?.promise;
    // If the user has moved meanwhile, the next beat draws the new place.
    if (visit !== current || (visit.pulse && placeNow() !== before)) return view.close?.();
    redraw(() => attach(visit, view));
    if (wasFailed) scrollToPlace();
  }
  [visit.pulse, seenFailures] = [pulse, failures];
  if (pulse.problem) throw new Error(pulse.problem);
}

async function keepBeating() {
  const started = performance.now();
  for (const badge of main.querySelectorAll("[data-until]"))
    if (Date.now() > badge.dataset.until) redraw(() => badge.remove());
  try {
    await beat();
    trouble.hidden = true;
  } catch (error) {
    fill(trouble, `Not updating. ${error.message}`).hidden = false;
  }
  setTimeout(keepBeating, Math.max(PULSE_MS, restAfter(started)));
}

function onKey(event) {
  if ((event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph"))
    return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (event.key === "?") {
    if (keys.open) keys.close();
    else keys.showModal();
  } else if (keys.open) {
    return;
  } else if (event.key === "/") {
    event.preventDefault();
    search.q.select();
    search.q.focus();
  } else if (current.view?.onKey?.(event)) {
    event.preventDefault();
  }
}

function onScroll() {
  if (!current.view || current.view.failed) return;
  // Without `y`, a page opens at its target.
  remember({ y: Math.round(scrollY) || (main.querySelector(".target") && 0) }, 0);
}

// A click is lost if its element is replaced between press and release, so updates wait.
function onPress({ button }) {
  if (button || released) return;
  released = {};
  released.promise = new Promise((resolve) => (released.resolve = resolve));
}

function onRelease({ type, buttons }) {
  if (!released || (type === "pointermove" && buttons)) return;
  setTimeout(released.resolve);
  released = null;
}

function setTheme(theme) {
  document.documentElement.dataset.theme = localStorage.theme = theme;
  dispatchEvent(new Event("themechange"));
}

document.getElementById("theme").addEventListener("click", () => {
  setTheme(getComputedStyle(main).colorScheme === "dark" ? "light" : "dark");
});
document.getElementById("show-keys").addEventListener("click", () => keys.showModal());
keys.addEventListener("click", ({ target }) => target.matches("dialog, button") && keys.close());
search.addEventListener("submit", (event) => {
  event.preventDefault();
  navigate(address("search", { session: place.parameters.session, q: search.q.value }));
});
main.addEventListener("pointerdown", (event) => event.target.matches("select") || onPress(event));
for (const type of ["pointerup", "pointercancel", "pointermove", "blur"])
  addEventListener(type, onRelease);
addEventListener("keydown", onKey);
addEventListener("scroll", onScroll);
addEventListener("hashchange", route);
if (localStorage.theme) setTheme(localStorage.theme);
route().then(keepBeating);
