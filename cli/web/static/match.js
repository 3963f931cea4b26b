// Marking a search's matches in a text, by the server's rule: any case, across any white space.

import { h } from "./dom.js";

const MARKS_MAX = 200;

export function marked(text, q) {
  const words = q?.trim().split(/\s+/).filter(Boolean);
  if (!words?.length) return text;
  const source = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")).join("\\s+");
  const parts = [];
  let done = 0;
  for (const { 0: found, index } of text.matchAll(new RegExp(source, "giu"))) {
    parts.push(text.slice(done, index), h("mark", found));
    done = index + found.length;
    if (parts.length >= 2 * MARKS_MAX) break;
  }
  return [...parts, text.slice(done)];
}
