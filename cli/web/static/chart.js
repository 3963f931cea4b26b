// The context by category over calls, with its marks above and its frames below.

import { fill, h } from "./dom.js";
import { drawFlame } from "./flame.js";
import { capital, count, percent, plural, signed, whole } from "./format.js";

const AXIS_PX = 48;
const MARGIN_PX = 14;
const [TOP_PX, BOTTOM_PX] = [6, 28];
const RANK_PX = 19;
const CALLS_MIN = 8;
// A finger that has moved less than this may yet be scrolling the page.
const SLIDE_MIN_PX = 10;
// A window this many times the peak would flatten the chart, so it is named and not drawn.
const WINDOW_FAR = 3;

const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number ?? 0), 0);

// Running sums, the top layer first.
function stacked({ layers, prompt_tokens: prompts }) {
  let below = prompts.map(() => 0);
  return layers.map((layer) => (below = below.map((sum, i) => sum + layer.tokens[i]))).reverse();
}

export const swatch = (colour) => h("i.swatch", { style: { "--colour": `var(--${colour})` } });

export class Chart {
  // `onPick` is told the call that the pointer chose, and `onZoom` the first and last in view, or
  // null for all. `links` may lack any of its functions.
  constructor(data, links, onPick, onZoom) {
    Object.assign(this, { links, onPick, onZoom, range: null, call: null });
    this.marks = h(".marks");
    this.ranks = h(".ranks");
    this.windowLabel = h("li");
    this.canvas = h("div");
    this.lines = h(".lines");
    this.playhead = h(".playhead", { hidden: true });
    this.tip = h(".tip", { hidden: true });
    this.flame = h(".flame");
    this.legend = h(".legend");
    this.stage = h(
      ".stage",
      {
        "aria-label": "The context by category at each call",
        role: onPick ? "slider" : "img",
        tabindex: onPick && "0",
        onpointerdown: (event) => this.point(event),
        onpointermove: (event) => this.point(event),
        onpointerup: (event) => this.point(event),
        onpointerleave: () => (this.tip.hidden = true),
      },
      this.canvas,
      this.lines,
      this.playhead,
      this.tip,
    );
    const style = { "--axis": `${AXIS_PX}px`, "--margin": `${MARGIN_PX}px` };
    this.element = h(".chart", { style }, this.marks, this.ranks, this.stage, this.flame, this.legend);
    this.setData(data);
    this.closing = new AbortController();
    const { signal } = this.closing;
    addEventListener("themechange", () => this.draw(), { signal });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw(), {
      signal,
    });
    this.observer = new ResizeObserver(() => {
      if (this.element.clientWidth !== this.plot?.width) requestAnimationFrame(() => this.draw());
    });
    this.observer.observe(this.element);
  }

  close() {
    this.closing.abort();
    this.observer.disconnect();
    this.plot?.destroy();
  }

  setData(data) {
    this.data = data;
    let shade = 0;
    for (const layer of data.layers) {
      layer.colour =
        layer.category + (layer.category === "tool_results" && shade++ ? `_${shade}` : "");
    }
    this.calls = data.prompt_tokens.length;
    // A step runs from its point to the next, so the last call needs one more.
    const columns = [data.window, ...stacked(data)].map((column) => [...column, column.at(-1)]);
    this.columns = [columns[0].map((_, i) => i + 0.5), ...columns.slice(1), columns[0]];
    this.draw();
  }

  get ends() {
    return this.range ?? [0.5, this.calls + 0.5];
  }

  // Pixels from the left of the plotting area.
  place(at) {
    const [from, to] = this.ends;
    return ((at - from) / (to - from)) * this.width;
  }

  // Show `factor` times as many calls, around the selected one.
  zoom(factor) {
    const [from, to] = this.ends;
    const size = Math.max(CALLS_MIN, Math.round((to - from) * factor));
    const first = Math.max(0, Math.min(this.calls - size, (this.call ?? this.calls) - (size >> 1)));
    this.showCalls(first + 1, first + size);
    this.onZoom?.(this.range && [first + 1, first + size]);
  }

  // A range that the chart does not have shows all.
  showCalls(first, last) {
    const fits = first >= 1 && first < last && last <= this.calls && last - first + 1 < this.calls;
    this.range = fits ? [first - 0.5, last + 0.5] : null;
    this.draw();
  }

  // Put the playhead on a call, or with null after the last.
  select(call) {
    this.call = call;
    const [from, to] = this.ends;
    const at = call ?? this.calls;
    if (this.range && (at < from || at > to)) return this.zoom(1);
    this.drawWindow();
    this.playhead.hidden = !this.onPick;
    this.playhead.style.left = `${this.place(call ?? this.calls + 0.5)}px`;
    if (this.onPick) {
      const text = call ? `Call ${call} of ${this.calls}` : "Now";
      Object.assign(this.stage, {
        ariaValueMin: 1,
        ariaValueMax: this.calls + 1,
        ariaValueNow: call ?? this.calls + 1,
        ariaValueText: text,
      });
    }
  }

  // A mouse picks while its button is down. A finger picks by a tap or a sideways slide, since
  // the browser takes it away to scroll only after it has moved.
  isPicking({ type, button, pointerId, pointerType, clientX: x, clientY: y }) {
    if (type === "pointerdown" && button === 0) {
      this.stage.setPointerCapture(pointerId);
      this.press = { x, y, picks: pointerType === "mouse" };
    }
    if (!this.stage.hasPointerCapture(pointerId)) return false;
    const [across, down] = [Math.abs(x - this.press.x), Math.abs(y - this.press.y)];
    const isTap = type === "pointerup" && down < SLIDE_MIN_PX;
    return (this.press.picks ||= isTap || across >= Math.max(SLIDE_MIN_PX, 2 * down));
  }

  point(event) {
    const [from, to] = this.ends;
    const x = event.clientX - this.stage.getBoundingClientRect().left;
    const at = Math.round(from + ((x - AXIS_PX) / this.width) * (to - from));
    const call = Math.max(from + 0.5, Math.min(to - 0.5, at));
    if (this.isPicking(event) && call !== this.call) this.onPick?.(call);
    const [tokens, window] = [this.data.prompt_tokens[call - 1], this.data.window[call - 1]];
    const { reported, prompt_tokens: prompts } = this.data;
    const about = reported[call - 1] ? "" : "~";
    const growth = call > 1 && signed(tokens - prompts[call - 2], !about && reported[call - 2]);
    const miss = this.data.misses.find((each) => each.call === call);
    const sizes = this.data.layers.filter((layer) => layer.tokens[call - 1]).reverse();
    fill(
      this.tip,
      h(
        "p",
        h("b", `Call ${whole(call)}`),
        h("b", about, count(tokens), window && ` · ${percent(tokens / window)}`),
      ),
      growth && h("p.muted", h("span", "since the call before"), growth),
      sizes.map((layer) =>
        h("p", h("span", swatch(layer.colour), layer.label), `~${count(layer.tokens[call - 1])}`),
      ),
      miss && h("p.missed", `Cache miss: ${miss.why}`),
    ).hidden = event.pointerType === "touch";
    this.tip.style.left = `${Math.max(0, x > this.width / 2 ? x - this.tip.offsetWidth - 16 : x + 16)}px`;
  }

  draw() {
    const width = this.element.clientWidth;
    if (!width) return;
    this.width = width - AXIS_PX - MARGIN_PX;
    const peak = largest(this.data.prompt_tokens);
    const near = largest(this.data.window.filter((window) => window <= peak * WINDOW_FAR));
    this.top = Math.max(peak, near, 1) * 1.04;
    const options = this.options(width, this.top);
    // uPlot takes its size a moment later, and the page must not move meanwhile.
    this.canvas.style.height = `${options.height}px`;
    this.plot?.destroy();
    this.plot = new uPlot(options, this.columns, this.canvas);
    const hidden = drawFlame(
      this.flame,
      this.data.spans,
      (at) => this.place(at),
      this.width,
      this.links,
    );
    this.drawMarks();
    this.drawRanks(options.height - TOP_PX - BOTTOM_PX);
    this.drawLegend(hidden);
    this.select(this.call);
  }

  options(width, top) {
    const style = getComputedStyle(this.element);
    const colour = (name) => style.getPropertyValue(`--${name}`);
    const paths = uPlot.paths.stepped({ align: 1 });
    const axis = {
      stroke: colour("muted"),
      font: `11px ${style.fontFamily}`,
      ticks: { show: false },
      gap: 6,
    };
    const steps = [1, 10, 100, 1e3, 1e4, 1e5].flatMap((size) => [size, 2 * size, 5 * size]);
    const layers = this.data.layers
      .map((layer) => ({ fill: colour(layer.colour), width: 0 }))
      .reverse();
    const window = { stroke: colour("muted"), width: 1, dash: [5, 4] };
    return {
      width,
      height: width < 600 ? 190 : 250,
      padding: [TOP_PX, MARGIN_PX, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: { x: { time: false, range: () => this.ends }, y: { range: [0, top] } },
      axes: [
        {
          ...axis,
          size: BOTTOM_PX,
          gap: 11,
          incrs: steps,
          space: 64,
          grid: { show: false },
          values: (_, ticks) => ticks.map(whole),
        },
        {
          ...axis,
          size: AXIS_PX,
          space: 40,
          grid: { stroke: colour("line"), width: 1 },
          values: (_, ticks) => ticks.map(count),
        },
      ],
      series: [
        {},
        ...[...layers, window].map((series) => ({ ...series, paths, points: { show: false } })),
      ],
    };
  }

  // The marks in view, without those that would cover the one before them.
  spaced(marks, at, gapPx) {
    let last = -Infinity;
    return marks
      .map((mark) => ({ ...mark, x: this.place(at(mark)) }))
      .filter(({ x }) => x >= -1 && x <= this.width + 1 && x - last >= gapPx && ((last = x), true));
  }

  drawMarks() {
    const { reductions, misses } = this.data;
    const compactions = this.spaced(
      reductions.filter((r) => r.kind === "compaction"),
      (r) => r.at,
      12,
    );
    const cuts = this.spaced(
      reductions.filter((r) => r.kind !== "compaction"),
      (r) => r.at,
      9,
    );
    const roomy = compactions.every((mark, i) => !i || mark.x - compactions[i - 1].x > 120);
    const link = (mark, classes, label) => {
      const title = `${capital(mark.kind)} ${mark.number} (${mark.trigger})`;
      const style = { left: `${mark.x}px`, "--shift": mark.x > this.width - 50 ? "-90%" : "-50%" };
      return h(
        `a.${classes}`,
        { href: this.links.reduction?.(mark.seq), title, "aria-label": title, style },
        label,
      );
    };
    fill(
      this.marks,
      cuts.map((mark) => link(mark, "cut")),
      compactions.map((mark) =>
        link(mark, roomy ? "flag" : "flag.small", roomy && `Compaction ${mark.number}`),
      ),
    );
    fill(
      this.lines,
      compactions.map(({ x }) => h("i.rule", { style: { left: `${x}px` } })),
      this.spaced(misses, (miss) => miss.call, 6).map(({ x }) =>
        h("i.miss", { style: { left: `${x}px` } }),
      ),
    );
  }

  // The largest growths, each above its step, and higher where it would cover another.
  drawRanks(height) {
    const placed = [];
    const mark = (growth, i) => {
      const x = this.place(growth.call);
      if (x < 0 || x > this.width) return null;
      const step = TOP_PX + height * (1 - this.data.prompt_tokens[growth.call - 1] / this.top);
      const isFree = (y) =>
        y > 0 && y < height && placed.every((at) => Math.hypot(at.x - x, at.y - y) >= RANK_PX - 1);
      const tries = [-1, -2, -3, -4, -5, 0, 1, 2, 3, 4].map((rows) => step + (rows + 0.4) * RANK_PX);
      const y = tries.find(isFree) ?? step;
      placed.push({ x, y });
      const why = growth.explained ? growth.label : "mostly not in the log";
      const title = `${signed(growth.tokens, growth.reported)} at call ${growth.call}: ${why}`;
      const href = growth.explained
        ? this.links.event?.(growth.seq)
        : this.links.call?.(growth.call, this.data.thread);
      const style = { left: `${x}px`, top: `${y}px` };
      return h("a.rank", { href, title, "aria-label": title, style }, i + 1);
    };
    fill(this.ranks, this.data.growths.map(mark));
  }

  // A change of model changes the window, so the legend names the one at the chosen call.
  drawWindow() {
    const windows = this.data.window;
    const call = this.call ?? this.calls;
    const window = windows[call - 1];
    const varies = windows.some((each) => each !== window);
    const drawn = window > 0 && window <= this.top;
    fill(
      this.windowLabel,
      drawn && h("i.dashes"),
      window ? `window ${count(window)}` : "window not known",
      varies && ` at call ${whole(call)}`,
      window > 0 && !drawn && ", off the chart",
    );
  }

  drawLegend(hidden) {
    const { layers, reductions, misses, growths } = this.data;
    fill(
      this.legend,
      h("ul", layers.map((layer) => h("li", swatch(layer.colour), layer.label)).reverse()),
      h(
        "ul",
        this.windowLabel,
        growths.length > 0 && h("li", h("i.rank", "1"), "largest growth"),
        reductions.some((r) => r.kind !== "compaction") && h("li", h("i.cut"), "masked or cut"),
        misses.length > 0 && h("li", h("i.miss"), "cache miss"),
        hidden > 0 && h("li", `${plural(hidden, "frame")} too small or deep to draw`),
      ),
    );
  }
}
