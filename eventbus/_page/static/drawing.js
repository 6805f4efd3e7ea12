// Draws a fitted chart with Bokeh. Only this script and axes.js know the library.

const MOST_POINTS_WITH_DOTS = 30;
const MOST_ROW_LABELS = 24;

/** Bokeh gives an axis that a drag has left alone back with rounding errors. */
function hasMoved(before, after, scale) {
  const [start, end] = before.map(scale.to);
  return after.some((value, at) => Math.abs(scale.to(value) - [start, end][at]) > Math.abs(end - start) / 1000);
}

function columnsOf(rows, names) {
  return Object.fromEntries(names.map((name) => [name, rows.map((row) => row[name])]));
}

class Drawing {
  /** Bokeh never frees all of a plot that is removed, so one that is no longer needed waits here for another chart. */
  static spare = new Set();

  /** A drawing can show any chart with its key. */
  static keyOf(chart) {
    return JSON.stringify([Boolean(chart.isLog), Boolean(chart.cells), Boolean(chart.xTicks), themeColour("ink")]);
  }

  /** `onZoom` gets the ranges that a drag has changed, or null for a return to the whole chart. */
  static take(chart, { holder, onZoom, onPaint }) {
    const drawing = [...Drawing.spare].find(({ key }) => key === Drawing.keyOf(chart)) ?? new Drawing(chart);
    Drawing.spare.delete(drawing);
    Object.assign(drawing, { onZoom, onPaint });
    // On a phone, a drag must scroll the page.
    [drawing.panTool.active, drawing.zoomTool.active] = [false, !matchMedia("(pointer: coarse)").matches];
    holder.append(drawing.element);
    return drawing;
  }

  release() {
    this.element.remove();
    this.onZoom = this.onPaint = () => {};
    Drawing.spare.add(this);
  }

  constructor(chart) {
    Bokeh.logger.set_level("warn");
    this.key = Drawing.keyOf(chart);
    this.element = element("div", { class: "drawing" });
    [this.zoomTool, this.panTool] = [new Bokeh.BoxZoomTool({ dimensions: "auto" }), new Bokeh.PanTool()];
    const toolbar = new Bokeh.Toolbar({
      tools: [this.zoomTool, this.panTool, new Bokeh.ResetTool()], active_drag: null, logo: null, autohide: true,
      styles: { "padding-left": "20px" },  // with no room to spare, Bokeh moves the last button into a menu
    });
    this.plot = new Bokeh.Plot({
      x_range: new Bokeh.Range1d(), y_range: new Bokeh.Range1d(),
      y_scale: chart.isLog ? new Bokeh.LogScale() : new Bokeh.LinearScale(),
      sizing_mode: "stretch_both", min_border_left: 52, min_border_right: 16, outline_line_color: null,
      background_fill_color: themeColour("paper"), border_fill_color: themeColour("paper"),
      toolbar, toolbar_location: "above", reset_policy: "event_only",
    });
    this.xAxis = this.addAxis(newAxis({ isLog: false }), "below", chart);
    this.yAxis = this.addAxis(newAxis(chart), "left", chart);
    if (chart.xTicks) {
      this.xAxis.setv({ ticker: new Bokeh.FixedTicker(), formatter: formatter((place) => new Map(this.chart.xTicks).get(place) ?? "") });
    }
    this.sources = {};
    if (chart.cells) this.addHeatMap();
    this.addGlyph("bands", new Bokeh.Patches({ fill_color: { field: "colour" }, fill_alpha: { field: "opacity" }, line_color: null }));
    this.addGlyph("lines", new Bokeh.MultiLine({
      line_color: { field: "colour" }, line_dash: { field: "dash" }, line_alpha: { field: "opacity" }, line_width: 1.6,
    }));
    this.addGlyph("marks", new Bokeh.Scatter({
      marker: { field: "marker" }, size: { field: "size" }, fill_color: { field: "fill" },
      line_color: { field: "colour" }, line_width: { field: "stroke" },
    }));
    const on = (name, execute) => this.plot.on_event(name, { execute });
    on("rangesupdate", ({ x0, x1, y0, y1 }) => {
      const x = hasMoved(this.chart.x, [x0, x1], LINEAR) && { x: [x0, x1] };
      const y = hasMoved(this.chart.y, [y0, y1], scaleOf(this.chart)) && { y: [y0, y1] };
      this.onZoom({ ...x, ...y });
    });
    on("reset", () => this.onZoom(null));
    on("doubletap", () => this.onZoom(null));
  }

  addAxis(axis, side, chart) {
    this.plot.add_layout(axis, side);
    const grid = { axis, dimension: side === "below" ? 0 : 1, grid_line_color: themeColour("line") };
    if (!chart.cells) this.plot.add_layout(new Bokeh.Grid(grid));
    return axis;
  }

  addGlyph(name, glyph) {
    this.sources[name] = new Bokeh.ColumnDataSource();
    this.plot.add_glyph(glyph, this.sources[name]);
  }

  addHeatMap() {
    this.colours = new Bokeh.LinearColorMapper({
      palette: Bokeh.Palettes.Viridis256, nan_color: "transparent", low_color: COLOURS.at(-1),
    });
    this.addGlyph("cells", new Bokeh.Image({ color_mapper: this.colours }));
    this.yAxis.setv({
      ticker: new Bokeh.BasicTicker({ min_interval: 1, desired_num_ticks: MOST_ROW_LABELS }),
      formatter: formatter((row) => this.chart.cells.labels[row] ?? ""),
    });
    this.plot.add_layout(new Bokeh.ColorBar({
      color_mapper: this.colours, width: 10, background_fill_color: null, major_tick_line_color: null,
      formatter: formatter((shade) => rounded(this.chart.cells.scale.from(shade), 2)), ...textStyle("major_label"),
    }), "right");
  }

  async show(chart) {
    this.chart = chart;
    this.plot.x_range.setv({ start: chart.x[0], end: chart.x[1] });
    this.plot.y_range.setv({ start: chart.y[0], end: chart.y[1] });
    if (chart.xTicks) this.xAxis.ticker.ticks = chart.xTicks.map(([place]) => place);
    this.yAxis.bounds = chart.labelledY ?? "auto";
    // Bokeh would read a plain string as TeX, where it has dollar signs.
    if (this.xAxis.axis_label?.text !== chart.xTitle) this.xAxis.axis_label = new Bokeh.PlainText({ text: chart.xTitle });
    if (chart.cells) this.setCells(chart.cells);
    this.setSeries(chart.series);
    this.view ??= await this.buildView();
    this.view.request_repaint();
  }

  /** `Bokeh.Plotting.show` also waits for a first paint, which never comes if the chart leaves the page before that. */
  async buildView() {
    const owner = new Bokeh.Document();
    owner.add_root(this.plot);
    const view = (await Bokeh.embed.add_document_standalone(owner, this.element)).get_one(this.plot);
    view.canvas_view.events_el.tabIndex = -1;  // the chart as a whole takes the focus
    view.repainted.connect(() => this.onPaint());
    return view;
  }

  setSeries(series) {
    const outlines = (kind) => series.filter((each) => each.kind === kind)
      .map((each) => ({ dash: [], opacity: 1, ...each, xs: each.x, ys: each.y }));
    this.sources.bands.data = columnsOf(outlines("band"), ["xs", "ys", "colour", "opacity"]);
    this.sources.lines.data = columnsOf(outlines("line"), ["xs", "ys", "colour", "dash", "opacity"]);
    const marks = series.flatMap(({ kind, x, y, colour, isUp, isHollow }) => {
      const mark = (at, marker, size, stroke = 0) => ({ x: x[at], y: y[at], colour, fill: isHollow ? "transparent" : colour, marker, size, stroke });
      if (kind === "spikes") return x.map((_, at) => mark(at, isUp[at] ? "triangle" : "inverted_triangle", 9));
      if (kind === "nonfinite") return x.map((_, at) => mark(at, "x", 8, 2));
      if (kind === "fork") return x.map((_, at) => mark(at, "diamond", 13));
      if (kind === "points") return x.map((_, at) => mark(at, "circle", 9, 2));
      // A value between two gaps has no line to lie on.
      const [left, right] = this.chart.x, areFew = x.filter((place) => place >= left && place <= right).length <= MOST_POINTS_WITH_DOTS;
      const hasDot = (at) => areFew || [at - 1, at + 1].every((next) => !Number.isFinite(x[next] + y[next]));
      return kind === "line" ? x.flatMap((_, at) => (hasDot(at) ? [mark(at, "circle", isHollow ? 6 : 5, isHollow ? 1 : 0)] : [])) : [];
    });
    this.sources.marks.data = columnsOf(marks, ["x", "y", "colour", "fill", "marker", "size", "stroke"]);
  }

  /** An image for each column, since columns may differ in width. */
  setCells({ columns, edges, rowsInCell, shadeRange: [low, high] }) {
    const { Float64NDArray } = Bokeh.require("core/util/ndarray");
    this.colours.setv({ low, high });
    this.sources.cells.data = columnsOf(columns.map((shades, at) => ({
      image: new Float64NDArray(shades, [shades.length, 1]),
      x: edges[at], dw: edges[at + 1] - edges[at], y: -0.5, dh: shades.length * rowsInCell,
    })), ["image", "x", "y", "dw", "dh"]);
  }

  /** The scales between the data and pixels from the chart's corner, and whether a pixel lies within the axes. */
  get frame() {
    const { x_scale: x, y_scale: y, bbox } = this.view.frame;
    return { x, y, contains: (left, top) => bbox.contains(left, top) };
  }
}
