// The server's JSON API, and the addresses of the views.

const token = new URLSearchParams(location.search).get("token");
const REST_MAX_MS = 10_000;

// How many requests have had no answer.
export const connection = { failures: 0 };

function query(parameters) {
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
}

export async function get(name, parameters = {}) {
  let response, text;
  try {
    response = await fetch(`api/${name}?${query(parameters)}`, {
      headers: { Authorization: `Bearer ${token}` },
    });
    text = await response.text();
  } catch {
    connection.failures += 1;
    throw new Error("The server does not answer. Run `evs serve` again, and open its new address.");
  }
  if (response.ok) return JSON.parse(text);
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? JSON.parse(text).error : text, { cause: response.status });
}

// How long to leave the server alone before asking again: twice as long as it took. The limit is
// for a request that lasted through a laptop's sleep.
export const restAfter = (started) => Math.min(2 * (performance.now() - started), REST_MAX_MS);

export function address(view, parameters = {}) {
  const readable = String(query(parameters)).replace(/%2C|%3A/g, decodeURIComponent);
  return `#${view}?${readable}`.replace(/\?$/, "");
}

// A link takes the chosen call along unless it names one, and a blank `call` is now.
export function linksOf(session) {
  return {
    call: (call, thread) =>
      address("context", { session, thread: thread === "root" ? null : thread, call: call ?? "" }),
    event: (seq) => address("log", { session, seq }),
    frame: (frame) => address("log", { session, frame }),
    reduction: (seq) => address("reduction", { session, seq }),
    why: (q) => address("search", { session, q, call: "" }),
  };
}
