// The warning that a context is not fully known.

import { h } from "./dom.js";

export function gapsAlert(gaps) {
  return (
    gaps.length > 0 &&
    h(
      ".gaps",
      h("b", "Not fully known: the model may have seen something else"),
      gaps.map((gap) => h("p", gap.text)),
    )
  );
}
