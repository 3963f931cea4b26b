// Sends the model calls of OpenCode or pi through `evs run`. Both load this file for one run only.
// It works on `fetch`, so each call keeps the URL that the agent chose, whatever its provider,
// settings or login.

const MODEL_CALL =
  /(\/messages(\/count_tokens)?|\/completions|\/responses(\/[^/]+)?|:(stream)?(rawPredict|generateContent)|\/api\/chat)\/?$/i;
const MODEL_FIELD = /"(model|messages|contents)"\s*:/;
const INSTALLED = Symbol.for("evs.run");

function isModelCall(url, method, body) {
  if (method.toUpperCase() !== "POST" || !MODEL_CALL.test(url.pathname)) return false;
  // MCP servers and chat services have a /messages too.
  return typeof body !== "string" || MODEL_FIELD.test(body);
}

function wrapFetch(fetch, proxy, token) {
  return new Proxy(fetch, {
    apply(target, self, [input, init]) {
      const request = input instanceof Request ? input : undefined;
      const address = String(request?.url ?? input);
      const url = /^https?:/.test(address) && URL.canParse(address) && new URL(address);
      const method = init?.method ?? request?.method ?? "GET";
      if (!url || url.origin === proxy || !isModelCall(url, method, init?.body)) {
        return Reflect.apply(target, self, [input, init]);
      }
      const headers = new Headers(init?.headers ?? request?.headers);
      headers.set("x-evs-upstream", `${token} ${url.origin}`);
      const local = proxy + url.pathname + url.search;
      return Reflect.apply(target, self, [
        request ? new Request(local, request) : local,
        { ...init, headers },
      ]);
    },
  });
}

// The proxy refuses the upgrade, and the agent falls back to HTTP.
function wrapWebSocket(WebSocket, proxy) {
  return new Proxy(WebSocket, {
    construct(target, [address, ...rest], newTarget) {
      const path = URL.canParse(address) ? new URL(address).pathname : "";
      const url = path.endsWith("/responses") ? proxy.replace("http", "ws") + path : address;
      return Reflect.construct(target, [url, ...rest], newTarget);
    },
  });
}

// pi replaces these globals whenever its HTTP settings change.
function keepWrapped(name, wrap) {
  const wrapped = new WeakSet();
  let current;
  const set = (value) => {
    current = typeof value !== "function" || wrapped.has(value) ? value : wrap(value);
    if (typeof current === "function") wrapped.add(current);
  };
  set(globalThis[name]);
  Object.defineProperty(globalThis, name, { configurable: true, get: () => current, set });
}

export default async function evsRun() {
  const [proxy, token] = (process.env.EVS_RUN_PROXY ?? "").split(" ");
  if (token && !globalThis[INSTALLED]) {
    globalThis[INSTALLED] = true;
    keepWrapped("fetch", (value) => wrapFetch(value, proxy, token));
    keepWrapped("WebSocket", (value) => wrapWebSocket(value, proxy));
  }
  return {};
}
