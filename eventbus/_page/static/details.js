// Everything about one run: what the server wrote of it, its heat maps, histograms and system figures.

const MOST_ROW_LABELS = 24;

function heatMap({ title, names, steps, cells, nonfinite }) {
  const finite = cells.filter(Number.isFinite);
  // Norms differ by orders of magnitude from layer to layer.
  const isLogarithmic = finite.some((value) => value > 0) && finite.every((value) => value >= 0);
  const values = names.map((_, row) => cells.slice(row * steps.length, (row + 1) * steps.length));
  const prefix = title.slice(0, title.indexOf("*"));
  const labels = names.map((name) => inert(title.endsWith("*") ? name.slice(prefix.length) : name));
  const labelled = labels.filter((_, row) => row % Math.ceil(names.length / MOST_ROW_LABELS) === 0);
  const room = innerWidth < 700 ? 14 : 40;
  const colorbar = { thickness: 10, outlinewidth: 0, ...(isLogarithmic ? { title: { text: "log₁₀" } } : {}) };
  return {
    traces: [{
      type: "heatmap", x: steps, y: labels, customdata: values, colorscale: "Viridis", colorbar, hoverongaps: false,
      z: isLogarithmic ? values.map((row) => row.map((value) => (value > 0 ? Math.log10(value) : NaN))) : values,
      hovertemplate: "%{y}<br>%{customdata:.4~g}<br>step %{x:,}<extra></extra>",
    }, {
      mode: "markers", marker: { color: themeColour("red"), symbol: "x", size: 7 },
      x: nonfinite.map(([, step]) => step), y: nonfinite.map(([row]) => labels[row]),
      text: nonfinite.map(([, , text]) => text), hovertemplate: "%{y}<br>%{text}<br>step %{x:,}<extra></extra>",
    }],
    layout: {
      xaxis: { title: { text: "step", standoff: 4 }, showgrid: false },
      yaxis: {
        type: "category", automargin: true, autorange: "reversed", showgrid: false, tickvals: labelled,
        ticktext: labelled.map((label) => (label.length > room ? `…${label.slice(-room)}` : label)),
      },
    },
    height: Math.min(460, 110 + 18 * names.length),
    note: `${names.length.toLocaleString()} metrics. Search for one under Curves to compare it between runs.`,
  };
}

function histogram({ snapshots }) {
  const last = snapshots.at(-1);
  const traces = snapshots.map(({ step, low, high, counts }, at) => ({
    x: counts.map((_, bin) => low + ((high - low) * (bin + 0.5)) / counts.length),
    y: counts, mode: low < high ? "lines" : "markers", fill: at === snapshots.length - 1 ? "tozeroy" : "none",
    line: { shape: "hvh", color: COLOURS[0], width: 1.2 }, opacity: 0.15 + 0.85 * ((at + 1) / snapshots.length) ** 2,
    hovertemplate: `%{y:,} near %{x:.4~g}<br>step ${step}<extra></extra>`,
  }));
  const odd = last.nonfinite ? `, with ${last.nonfinite.toLocaleString()} NaN or infinite` : "";
  const earlier = snapshots.length > 1 ? "; earlier steps are fainter" : "";
  return { traces, layout: { xaxis: { exponentformat: "e" } }, note: `at step ${last.step}${odd}${earlier}` };
}

function systemFigure({ steps, mean, low, high }) {
  const x = steps.map((seconds) => seconds / 60);
  const line = { x, y: mean, mode: "lines", line: { color: COLOURS[0] }, hovertemplate: "%{y:.4~g}<extra></extra>" };
  return {
    traces: low ? [band(x, low, high, COLOURS[0]), line] : [line],
    layout: { xaxis: { title: { text: "minutes", standoff: 4 }, exponentformat: "e" }, yaxis: { rangemode: "tozero" } },
  };
}

const details = {
  /** Until the user picks a run, the best one is shown. */
  chosen: null,
  shownKey: null,

  draw: oneAtATime(async () => {
    const select = byId("detailed-run"), { runs, tables } = store.overview;
    const keys = tables.runs.rows.map((row) => row.keys[0]);
    const byLabel = (a, b) => runs[a].label.localeCompare(runs[b].label, undefined, { numeric: true });
    setOptions(select, keys.toSorted(byLabel).map((key) => [key, runs[key].label]));
    select.value = details.chosen in runs ? details.chosen : keys[0];
    const key = select.value;
    const [about, maps] = key ? await Promise.all([store.load("details", key), store.load("layers", key)]) : [];
    details.drawText(key, about, key && !(about && maps));
    const charts = (parts, describe) => new Map((parts ?? []).map((part) => [part.name ?? part.title, () => {
      const chart = describe(part);
      return { ...chart, layout: { ...chart.layout, meta: key } };
    }]));
    showCharts(byId("heat-maps"), charts(maps, heatMap));
    showCharts(byId("histograms"), charts(about?.histograms, histogram));
    showCharts(byId("system"), charts(about?.system, systemFigure));
  }),

  /** In a live run, each part is replaced only when it changes, and stays open or closed. */
  drawText(key, about, isIncomplete) {
    const holder = element("template"), place = byId("about");
    holder.innerHTML = about?.html ?? "";  // the server's template has escaped it
    if (isIncomplete && !isLive) {
      const advice = "Some of this run is left out to keep the file small. Report on fewer runs, or use eventbus serve.";
      holder.content.append(element("p", { class: "faint" }, advice));
    }
    const old = this.shownKey === key ? [...place.children] : [];
    arrange(place, [...holder.content.children].map((part) => {
      part.source = part.outerHTML;
      const same = old.find((each) => each.source === part.source);
      const earlier = part.dataset.part && old.find((each) => each.dataset.part === part.dataset.part);
      if (!same && earlier) part.open = earlier.open;
      return same ?? part;
    }));
    this.shownKey = key;
  },
};
