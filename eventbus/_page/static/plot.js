// A frame around one Plotly chart. It is drawn when it comes into view, and can be zoomed by keyboard.

const CONFIG = {
  responsive: true,
  displaylogo: false,
  doubleClick: "autosize",
  modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]],
};

/** Plotly reads a little HTML in its texts, and %{...} in those that appear on hover. */
function inert(text) {
  return `${text}`.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
}

function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function layoutWith({ xaxis, yaxis, ...rest }) {
  const axis = { gridcolor: themeColour("line"), zeroline: false, exponentformat: "e" };
  return {
    // Fixed, since Plotly draws a chart twice to fit its margins.
    margin: { l: 58, r: 14, t: 22, b: 42 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: themeColour("faint"), family: "system-ui, sans-serif" },
    modebar: { bgcolor: "rgba(0,0,0,0)", color: themeColour("faint"), activecolor: themeColour("blue") },
    showlegend: false,
    hovermode: "closest",
    hoverdistance: 40,
    // On a phone, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: { ...axis, exponentformat: "SI", ...xaxis },
    yaxis: { ...axis, ...yaxis },
    ...rest,
  };
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    target.chart.isInView = isIntersecting;
    // One at a time, so that the first is on screen, and the page answers, while the rest are drawn.
    setTimeout(() => target.chart.drawIfInView());
  }
}, { rootMargin: "200px" });

class Chart {
  constructor(title) {
    this.note = element("span", { class: "faint" });
    this.plot = element("div", { class: "plot", tabindex: 0, role: "img", "aria-label": `Chart of ${title}` });
    this.figure = element("figure", { class: "chart" }, element("figcaption", {}, title, " ", this.note), this.plot);
    this.plot.chart = this;
    this.plot.onkeydown = (event) => this.zoomBy(event);
    watcher.observe(this.plot);
  }

  /** `describe` gives the traces, the layout and a note for the caption. */
  show(describe) {
    [this.describe, this.isStale] = [describe, true];
    this.drawIfInView();
  }

  drawIfInView() {
    if (!this.isInView || !this.isStale) return;
    // The table comes first, and Plotly's script after ours.
    if (!window.Plotly) return addEventListener("load", () => this.drawIfInView());
    const { traces, layout, note = "", height } = this.describe();
    if (height) this.plot.style.height = `${height}px`;
    const whole = layoutWith(layout), isNew = !this.plot.layout;
    // New points leave a zoom as it is. Other axes, which `meta` names, do not.
    if (this.plot.layout?.meta !== whole.meta) this.zoom = {};
    for (const [axis, range] of Object.entries(this.zoom ?? {})) Object.assign(whole[axis], { range, autorange: false });
    this.isStale = false;
    this.note.textContent = note;
    Plotly.react(this.plot, traces, whole, CONFIG);
    if (isNew) this.plot.on("plotly_relayout", (changes) => this.noteZoom(Object.keys(changes)));
  }

  noteZoom(changes) {
    const zoomed = ["xaxis", "yaxis"].filter((axis) => changes.some((name) => name.startsWith(`${axis}.range`)));
    for (const axis of zoomed) this.zoom = { ...this.zoom, [axis]: [...this.plot.layout[axis].range] };
    if (changes.some((name) => name.endsWith(".autorange"))) {
      this.zoom = {};
      this.show(this.describe);
    }
  }

  zoomBy(event) {
    const moves = { "+": [0.2, -0.2], "=": [0.2, -0.2], "-": [-1 / 3, 1 / 3], ArrowLeft: [-0.2, -0.2], ArrowRight: [0.2, 0.2] };
    if (event.ctrlKey || event.metaKey || !this.plot.layout || !(event.key in moves || event.key === "0")) return;
    event.preventDefault();
    const [low, high] = this.plot.layout.xaxis.range, [left, right] = moves[event.key] ?? [];
    const range = { "xaxis.range": [low + left * (high - low), high + right * (high - low)] };
    Plotly.relayout(this.plot, event.key === "0" ? { "xaxis.autorange": true, "yaxis.autorange": true } : range);
  }

  remove() {
    this.isInView = false;
    watcher.unobserve(this.plot);
    window.Plotly?.purge(this.plot);
  }
}

/** Shows one chart for each title in a container, and keeps those that are there already. */
function showCharts(container, describers) {
  const old = container.charts ?? new Map();
  container.charts = new Map([...describers.keys()].map((title) => [title, old.get(title) ?? new Chart(title)]));
  for (const [title, chart] of old) if (!describers.has(title)) chart.remove();
  arrange(container, [...container.charts.values()].map((chart) => chart.figure));
  for (const [title, describe] of describers) container.charts.get(title).show(describe);
}
