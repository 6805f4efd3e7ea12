// A chart on the page. It is drawn when it comes into view, and tells the values under the pointer.
// All charts with one subject, which is what their x-axis measures, share their range on it.

const HOVER_PIXELS = 40;
const KEY_MOVES = { "+": [0.2, -0.2], "=": [0.2, -0.2], "-": [-1 / 3, 1 / 3], ArrowLeft: [-0.2, -0.2], ArrowRight: [0.2, 0.2] };

// The table comes first, and the library's script after ours.
let lastTurn = new Promise((resolve) => addEventListener("load", resolve));

/** Charts are drawn a frame apart, so that the first is on screen, and the page answers, while the rest are drawn. */
function nextTurn() {
  const turn = lastTurn;
  lastTurn = turn.then(() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))));
  return turn;
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    target.chart.isInView = isIntersecting;
    target.chart.update();
  }
}, { rootMargin: "200px" });

class Chart {
  /** While the user drags, new points wait, since drawing them would undo the drag. */
  isHeld = false;
  /** How often it has been given something to show, and which of those it has drawn. */
  wanted = 0;
  drawn = 0;

  update = oneAtATime(async () => {
    if (!this.figure.isConnected) return this.erase();
    if (!this.isInView || this.drawn === this.wanted || this.isHeld) return;
    const { wanted, zoom } = this, chart = await this.describe(zoom);
    await nextTurn();
    if (this.figure.isConnected && !this.isHeld && JSON.stringify(zoom) === JSON.stringify(this.zoom)) await this.draw(chart, zoom, wanted);
  });

  constructor(title, { hidesTitle }) {
    this.title = title;
    this.note = element("span", { class: "faint" });
    this.tip = element("div", { class: "tip", hidden: "" });
    this.dot = element("div", { class: "dot", hidden: "" });
    const described = { tabindex: 0, role: "img", "aria-label": `Chart of ${title}`, "aria-busy": true };
    this.plot = element("div", { class: "plot", ...described }, this.dot, this.tip);
    this.figure = element("figure", { class: "chart" }, element("figcaption", {}, hidesTitle ? "" : `${title} `, this.note), this.plot);
    this.plot.chart = this;
    this.plot.onkeydown = (event) => this.zoomByKey(event);
    this.plot.onpointermove = this.plot.onclick = (event) => this.pointAt(event.buttons ? null : event);
    // Bokeh stops these events, so we see them on their way down, and act once it has reported the drag.
    for (const name of ["pointerdown", "pointerup", "pointercancel"]) {
      this.plot.addEventListener(name, () => setTimeout(() => this.hold(name === "pointerdown")), { capture: true });
    }
    this.plot.onpointerleave = () => this.hold(false);
    this.plot.onmouseleave = () => this.pointAt(null);
  }

  get zoom() {
    return { x: view.range(`zoom.${this.subject}`), y: view.range(`height.${this.title}`) };
  }

  /** `describe` is given the zoom, and gives the chart as `fitted` takes it, or a promise of that. */
  show({ subject, describe } = this) {
    [this.subject, this.describe, this.plot.ariaBusy] = [subject, describe, true];
    this.wanted++;
    watcher.observe(this.plot);
    this.update();
  }

  async draw(chart, zoom, wanted) {
    this.drawn = wanted;
    this.note.textContent = chart.note ?? "";
    if (chart.height) this.plot.style.height = `${chart.height}px`;
    if (this.drawing?.key !== Drawing.keyOf(chart)) {
      this.erase();
      this.drawing = Drawing.take(chart, {
        holder: this.plot, onZoom: (ranges) => this.zoomTo(ranges), onPaint: () => this.notePaint(),
      });
    }
    await this.drawing.show((this.shown = fitted(chart, zoom)));
  }

  hold(isHeld) {
    this.isHeld = isHeld;
    this.update();
  }

  notePaint() {
    this.plot.ariaBusy = this.drawn !== this.wanted;
    this.pointAt(this.pointer);
  }

  zoomTo(ranges) {
    const isWideEnough = ([start, end]) => Math.abs(end - start) > Math.abs(start) * 1e-10 && Math.abs(end - start) < LARGEST;
    const alike = [...document.querySelectorAll(".plot")].map((plot) => plot.chart).filter((chart) => chart.subject === this.subject);
    if (!ranges) {
      view.set(`zoom.${this.subject}`, "");
      for (const { title } of alike) view.set(`height.${title}`, "");
    } else if (Object.values(ranges).every(isWideEnough)) {
      if (ranges.x) view.set(`zoom.${this.subject}`, ranges.x.join());
      if (ranges.y) view.set(`height.${this.title}`, ranges.y.join());
    }
    for (const chart of alike) chart.show();
  }

  zoomByKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !this.shown || !(event.key in KEY_MOVES || event.key === "0")) return;
    event.preventDefault();
    const [low, high] = this.zoom.x ?? this.shown.x, [left, right] = KEY_MOVES[event.key] ?? [];
    const x = [low + left * (high - low), high + right * (high - low)], [first, last] = this.shown.wholeX;
    this.zoomTo(event.key === "0" || x[1] - x[0] > (last - first) * 0.999 ? null : { x });
  }

  pointAt(pointer) {
    this.pointer = pointer;
    const box = this.plot.getBoundingClientRect();
    const found = pointer && this.drawing?.view && this.nearest(pointer.clientX - box.left, pointer.clientY - box.top);
    this.tip.hidden = this.dot.hidden = !found;
    if (!found) return;
    const [first, ...rest] = found.words;
    this.tip.replaceChildren(element("b", {}, first), ...rest.map((line) => element("div", {}, line)));
    this.tip.style.borderColor = this.dot.style.background = found.colour ?? "";
    const { offsetWidth: width, offsetHeight: height } = this.tip;
    const left = clamp(found.left < box.width / 2 ? found.left + 12 : found.left - 12 - width, 0, box.width - width);
    this.tip.style.translate = `${left}px ${clamp(found.top - height / 2, 0, box.height - height)}px`;
    this.dot.style.translate = `${found.left}px ${found.top}px`;
  }

  /** The point that is nearest to a pixel, or else the heat map's cell there. */
  nearest(left, top) {
    const { frame } = this.drawing, { series, cells } = this.shown;
    if (!frame.contains(left, top)) return null;
    let best = null, distance = cells ? HOVER_PIXELS / 8 : HOVER_PIXELS;
    for (const each of series.filter(({ tell }) => tell)) {
      const [lefts, tops] = [frame.x.v_compute(each.x), frame.y.v_compute(each.y)];
      for (let at = 0; at < lefts.length; at++) {
        const apart = Math.hypot(lefts[at] - left, tops[at] - top);
        // Of equals the later wins, since it lies on top.
        if (apart <= distance && frame.contains(lefts[at], tops[at])) [best, distance] = [{ each, at, left: lefts[at], top: tops[at] }, apart];
      }
    }
    if (best) return { ...best, colour: best.each.colour, words: best.each.tell(best.at) };
    const words = cells?.tell(frame.x.invert(left), frame.y.invert(top));
    return words && { left, top, words };
  }

  erase() {
    this.drawing?.release();
    this.drawing = null;
  }

  remove() {
    watcher.unobserve(this.plot);
    this.figure.remove();
    this.isInView = false;
    this.update();
  }
}

/** Shows one chart for each title in a container. Each comes with its `subject` and `describe`. */
function showCharts(container, wanted) {
  const charts = (container.charts ??= new Map());
  for (const [title, each] of wanted) if (!charts.has(title)) charts.set(title, new Chart(title, each));
  arrange(container, [...wanted.keys()].map((title) => charts.get(title).figure));
  for (const [title, chart] of charts) {
    if (wanted.has(title)) {
      chart.show(wanted.get(title));
    } else {
      chart.remove();
      charts.delete(title);
    }
  }
}
