// Numbers and times as the command line prints them.

export function count(number) {
  if (number == null) return "?";
  for (const [unit, size] of [
    ["B", 1e9],
    ["M", 1e6],
    ["k", 1e3],
  ]) {
    if (number >= size * 0.9995) {
      return Number((number / size).toFixed(number >= size * 99.95 ? 0 : 1)) + unit;
    }
  }
  return String(Math.round(number));
}

// A change in tokens. `~` marks an estimate.
export const signed = (tokens, reported) =>
  `${tokens < 0 ? "−" : "+"}${reported ? "" : "~"}${count(Math.abs(tokens))}`;

export const whole = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "–" : `${Math.round(share * 100)}%`);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const projectOf = (folder) => folder?.split(/[\\/]/).filter(Boolean).pop() ?? "";

// Where some calls have no price, the known cost is only a lower bound.
export function money(cost, atLeast = false) {
  if (cost == null) return "–";
  return `${atLeast ? "≥ " : ""}$${cost.toFixed(cost > 0 && cost < 0.1 ? 3 : 2)}`;
}

export function when(microseconds, style = { dateStyle: "medium", timeStyle: "short" }) {
  if (!microseconds) return "";
  return new Date(microseconds / 1000).toLocaleString(undefined, { hourCycle: "h23", ...style });
}

export const clock = (microseconds) => when(microseconds, { timeStyle: "medium" });
