// The charts of the chosen runs' metrics.

const CHARTS_AT_A_TIME = 12;
const MOST_LINES_WITH_BANDS = 4;
const MOST_SPIKES = 12;
const DIVERGED_FACTOR = 100;
const MOST_RUNS_TO_SEARCH_LAYERS = 20;

/** The value of a curve at any step between its ends, and NaN outside them. */
function valueAt(curve, step) {
  const { steps, mean } = curve ?? { steps: [] };
  if (!(step >= steps[0] && step <= steps.at(-1))) return NaN;
  let low = 0, high = steps.length - 1;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (steps[middle] < step) low = middle + 1;
    else high = middle;
  }
  if (steps[low] === step) return mean[low];
  const share = (step - steps[low - 1]) / (steps[low] - steps[low - 1]);
  return mean[low - 1] + (mean[low] - mean[low - 1]) * share;
}

function smoothed(values, smoothing) {
  let total = 0, weight = 0;
  return values.map((value) => {
    if (!Number.isFinite(value)) return NaN;
    total = total * smoothing + value;
    weight = weight * smoothing + 1;
    return total / weight;
  });
}

/** The stretches whose extreme lies much further from the mean than those of their neighbours do. */
function spikesOf({ steps, mean, low, high }) {
  const found = [];
  for (const [extremes, symbol] of low ? [[high, "triangle-up"], [low, "triangle-down"]] : []) {
    const reach = extremes.map((value, at) => (Number.isFinite(value) ? Math.abs(value - mean[at]) : 0));
    reach.forEach((size, at) => {
      if (size <= 3 * Math.min(reach[at - 1] ?? Infinity, reach[at + 1] ?? Infinity) || at === 0) return;
      const usual = reach.slice(Math.max(0, at - 10), at + 11).sort((a, b) => a - b);
      const isOutside = symbol === "triangle-up" ? high[at] > high[at - 1] : low[at] < low[at - 1];
      const jump = Math.abs(extremes[at] - extremes[at - 1]);
      if (isOutside && jump > 5 * usual[Math.floor((usual.length - 1) * 0.75)] && size > Math.abs(mean[at]) * 1e-5) {
        found.push({ step: steps[at], value: extremes[at], symbol, size });
      }
    });
  }
  return found.sort((a, b) => b.size - a.size).slice(0, MOST_SPIKES);
}

/** The mean and standard deviation of several runs, at each step that any of them has. */
function spreadOf(members, smoothing) {
  const curves = members.map(({ curve }) => ({ steps: curve.steps, mean: smoothed(curve.mean, smoothing) }));
  const all = [...new Set(curves.flatMap((curve) => curve.steps))].sort((a, b) => a - b);
  const steps = all.filter((_, at) => at % Math.ceil(all.length / 1000) === 0 || at === all.length - 1);
  const average = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  return steps.map((step) => {
    const values = curves.map((curve) => valueAt(curve, step)).filter(Number.isFinite);
    const mean = average(values), squares = values.reduce((sum, value) => sum + (value - mean) ** 2, 0);
    const x = average(members.map(({ place }) => place(step)).filter(Number.isFinite));
    return { x, mean, deviation: Math.sqrt(squares / Math.max(1, values.length - 1)), count: values.length };
  });
}

function band(x, low, high, colour) {
  const kept = x.map((_, at) => at).filter((at) => [x[at], low[at], high[at]].every(Number.isFinite));
  const back = kept.toReversed();
  return {
    x: [...kept, ...back].map((at) => x[at]),
    y: [...kept.map((at) => high[at]), ...back.map((at) => low[at])],
    mode: "lines", fill: "toself", fillcolor: `${colour}2e`, line: { width: 0 }, hoverinfo: "skip", meta: "band",
  };
}

/** One row's line, with its band, and each of its runs' spikes and NaNs. */
function tracesOf(line, members, { smoothing, axisTitle, hasBands }) {
  const hover = (label, value) => `<b>${inert(label)}</b><br>${value}<br>${inert(axisTitle)} %{x:,.6~g}<extra></extra>`;
  const look = { name: inert(line.label), line: { color: line.colour, dash: line.dash, width: 1.8 }, meta: "line" };
  const traces = [];
  if (members.length > 1) {
    const points = spreadOf(members, smoothing), x = points.map((point) => point.x);
    const edge = (sign) => points.map((point) => point.mean + sign * point.deviation);
    traces.push(band(x, edge(-1), edge(1), line.colour), {
      ...look, x, y: edge(0), customdata: points.map((point) => [point.deviation, point.count]),
      hovertemplate: hover(line.label, "mean %{y:.5~g} ± %{customdata[0]:.2~g} of %{customdata[1]} runs"),
    });
  } else {
    const [{ curve, place }] = members, x = curve.steps.map(place);
    if (curve.low && hasBands) traces.push(band(x, curve.low, curve.high, line.colour));
    const range = curve.low ? ", mean of %{customdata[0]:.4~g} to %{customdata[1]:.4~g}" : "";
    traces.push({
      ...look, x, y: smoothed(curve.mean, smoothing), customdata: curve.low?.map((low, at) => [low, curve.high[at]]),
      hovertemplate: hover(line.label, `%{y:.6~g}${smoothing ? " smoothed" : range}`),
    });
  }
  traces.at(-1).mode = traces.at(-1).x.length <= 30 ? "lines+markers" : "lines";
  traces.at(-1).marker = { size: 5 };
  for (const { key, curve, place } of members) {
    const { label } = store.overview.runs[key], spikes = (curve.spikes ??= spikesOf(curve));
    const marks = { mode: "markers", name: inert(label) };
    if (spikes.length) traces.push({
      ...marks, meta: "spikes", x: spikes.map((each) => place(each.step)), y: spikes.map((each) => each.value),
      marker: { color: line.colour, size: 9, symbol: spikes.map((each) => each.symbol) },
      customdata: spikes.map((each) => each.value), hovertemplate: hover(label, "spike to %{customdata:.6~g}"),
    });
    if (curve.nonfinite.length) traces.push({
      ...marks, meta: "nonfinite", yaxis: "y2", x: curve.nonfinite.map(([step]) => place(step)),
      y: curve.nonfinite.map(() => key), text: curve.nonfinite.map(([, text]) => text),
      marker: { color: line.colour, size: 7, symbol: "x" }, hovertemplate: hover(label, "%{text}"),
    });
  }
  return traces;
}

/** One run that blew up would press all the others flat. Gives their range if so, and moves its spikes to the edge. */
function rangeWithoutDiverged(traces) {
  const lines = traces.filter((trace) => trace.meta === "line").map((trace) => trace.y.filter(Number.isFinite));
  const spans = lines.filter((values) => values.length).map((values) => [Math.min(...values), Math.max(...values)]);
  const sizes = spans.map((span) => Math.max(...span.map(Math.abs))).sort((a, b) => a - b);
  const limit = DIVERGED_FACTOR * sizes[(sizes.length - 1) >> 1];
  if (!(limit > 0 && sizes.at(-1) > limit)) return null;
  const usual = spans.filter((span) => span.every((value) => Math.abs(value) <= limit)).flat();
  const [low, high] = [Math.min(...usual), Math.max(...usual)], margin = (high - low || Math.abs(high)) / 15;
  for (const trace of traces.filter((each) => each.meta === "spikes")) {
    trace.y = trace.y.map((value) => Math.max(low, Math.min(value, high + margin / 2)));
  }
  return [low - margin, high + margin];
}

/** A heat map's rows as curves, so that a search finds any layer. */
function curvesIn({ names, steps, cells, nonfinite }, isWanted) {
  return names.flatMap((name, row) => (isWanted(name) ? [{
    name, steps, size: 1, isOfSteps: true, mean: cells.slice(row * steps.length, (row + 1) * steps.length),
    nonfinite: nonfinite.filter(([at]) => at === row).map(([, ...rest]) => rest),
  }] : []));
}

const curves = {
  shown: CHARTS_AT_A_TIME,

  /** By key: the run's own axes, and its curves by name. */
  async load(keys, isWanted) {
    const withLayers = byId("metric-search").value.trim() ? keys.slice(0, MOST_RUNS_TO_SEARCH_LAYERS) : [];
    return new Map(await Promise.all(keys.map(async (key) => {
      const run = (await store.load("curves", key)) ?? { curves: [], leftOut: 0 };
      const maps = (withLayers.includes(key) && (await store.load("layers", key))) || [];
      const byName = new Map(run.curves.map((curve) => [curve.name, curve]));
      for (const curve of maps.flatMap((map) => curvesIn(map, isWanted))) if (!byName.has(curve.name)) byName.set(curve.name, curve);
      return [key, { ...run, byName }];
    })));
  },

  /** The title of the chosen x-axis, and for a run the function from a step to its place there. */
  axis(runs) {
    const choice = byId("x-axis").value;
    if (choice === "step") return ["step", () => (step) => step];
    if (choice === "epoch") return ["epoch", (run) => (step) => epochAt(run.epochs, step)];
    if (choice !== "time") return [choice.slice(1), (run) => (step) => valueAt(run.byName.get(choice.slice(1)), step)];
    const longest = Math.max(0, ...runs.map((run) => run.seconds?.mean.at(-1) ?? 0));
    const [unit, seconds] = longest > 7200 ? ["hours", 3600] : longest > 300 ? ["minutes", 60] : ["seconds", 1];
    return [unit, (run) => (step) => valueAt(run.seconds, step) / seconds];
  },

  draw: oneAtATime(async () => {
    const lines = table.lines();
    const words = byId("metric-search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const isWanted = (name) => words.every((word) => name.toLowerCase().includes(word));
    const runs = await curves.load(lines.flatMap((line) => line.keys), isWanted), loaded = [...runs.values()];
    const plain = [...new Set(loaded.flatMap((run) => run.curves.map((curve) => curve.name)))];
    const own = ["step", ...(loaded.some((run) => run.epochs) ? ["epoch"] : []), "time"];
    if (loaded.length || !byId("x-axis").length) {
      setOptions(byId("x-axis"), [...own.map((name) => [name, name]), ...plain.map((name) => [`:${name}`, name])]);
    }
    const [axisTitle, placeIn] = curves.axis(loaded);
    const settings = { smoothing: +byId("smoothing").value, axisTitle, hasBands: lines.length <= MOST_LINES_WITH_BANDS };
    const describe = (name) => () => {
      const membersOf = (line) => line.keys
        .map((key) => ({ key, curve: runs.get(key).byName.get(name), place: placeIn(runs.get(key)) }))
        .filter(({ curve }) => curve);
      const drawn = lines.map((line) => [line, membersOf(line)]).filter(([, members]) => members.length);
      const size = Math.max(...drawn.flatMap(([, members]) => members.map(({ curve }) => curve.size)));
      // A few evaluations are the results themselves, and smoothing would only make them lag.
      const isDense = drawn.some(([, members]) => members.some(({ curve }) => curve.isOfSteps || curve.steps.length > 100));
      const smoothing = isDense ? settings.smoothing : 0;
      const type = byId("log-scale").checked ? "log" : "linear";
      // The best run is drawn last, and so lies on top.
      const traces = drawn.toReversed().flatMap(([line, members]) => tracesOf(line, members, { ...settings, smoothing }));
      const range = type === "linear" ? rangeWithoutDiverged(traces) : null;
      // The crosses have a strip above the curves, with a row for each run.
      const strip = Math.min(0.25, 0.05 * traces.filter((trace) => trace.meta === "nonfinite").length);
      const notes = [
        size > 1 && `means of up to ${size.toLocaleString()} values`, smoothing && "smoothed", range && "a run is off the scale",
      ];
      return {
        traces,
        layout: {
          meta: `${axisTitle} ${type}`,
          xaxis: { title: { text: inert(axisTitle), standoff: 4 } },
          yaxis: { type, domain: [0, 1 - strip], ...(range ? { range } : {}) },
          yaxis2: { type: "category", domain: [1 - (strip || 0.01), 1], visible: false, fixedrange: true },
        },
        note: notes.filter(Boolean).join("; "),
      };
    };
    const names = [...new Set(loaded.flatMap((run) => [...run.byName.keys()]))].filter(isWanted);
    showCharts(byId("charts"), new Map(names.slice(0, curves.shown).map((name) => [name, describe(name)])));
    byId("more-charts").hidden = names.length <= curves.shown;
    byId("more-charts").textContent = `Show more (${(names.length - curves.shown).toLocaleString()} left)`;
    byId("curve-note").textContent =
      !lines.length ? "Choose a run in the table."
      : loaded.some((run) => run.leftOut) ? "Some metrics are left out to keep this file small. eventbus serve has all."
      : !names.length ? "No metric matches."
      : "";
  }),
};

/** An epoch that has not ended is taken to be as long as the one before. */
function epochAt(epochs, step) {
  const { steps, mean } = epochs ?? { steps: [] };
  if (step <= steps.at(-1) || steps.length < 2) return valueAt(epochs, step);
  return mean.at(-1) + ((step - steps.at(-1)) * (mean.at(-1) - mean.at(-2))) / (steps.at(-1) - steps.at(-2));
}
