// The charts of the chosen runs' metrics.

const CHARTS_AT_A_TIME = 12;
const MOST_LINES_WITH_BANDS = 4;
const MOST_RUNS_TO_SEARCH_LAYERS = 20;

/** A heat map's rows as curves, so that a search finds any layer. */
function curvesIn({ names, steps, size, cells, nonfinite }, isWanted) {
  return names.flatMap((name, row) => (isWanted(name) ? [{
    name, steps, size, isOfSteps: true, isOfExtremes: true,
    mean: cells.slice(row * steps.length, (row + 1) * steps.length),
    nonfinite: nonfinite.filter(([at]) => at === row).map(([, ...rest]) => rest),
  }] : []));
}

/** One metric's chart. Each row is a line of the table, and those of its runs that have the metric. */
function metricChart(rows, settings) {
  const all = rows.flatMap(([, members]) => members.map(({ curve }) => curve)), isLog = byId("log-scale").checked;
  const size = Math.max(...all.map((curve) => curve.size));
  // A few evaluations are the results themselves, and smoothing would only make them lag.
  const smoothing = all.some((curve) => curve.isOfSteps || curve.steps.length > 100) ? settings.smoothing : 0;
  // The best run is drawn last, and so lies on top.
  const drawn = rows.toReversed().map(([line, members]) => seriesOf(line, members, { ...settings, smoothing }));
  const series = (isLog ? drawn : withDivergedMarked(drawn)).flat(), lines = series.filter((each) => each.kind === "line");
  const notes = [
    size > 1 && `${all.some((curve) => curve.isOfExtremes) ? "extremes" : "means"} of up to ${size.toLocaleString()} values`,
    smoothing && "smoothed",
    lines.some((line) => line.isOffScale) && "a run is off the scale",
    lines.some((line) => !line.x.some(Number.isFinite)) && `a run has no ${settings.xTitle} at these steps`,
    isLog && lines.some((line) => line.y.some((value) => value <= 0)) && "only values above 0",
  ];
  return { series, xTitle: settings.xTitle, isLog, note: notes.filter(Boolean).join("; ") };
}

const curves = {
  shown: CHARTS_AT_A_TIME,

  /** By key: the run's own axes, and its curves by name. */
  async load(keys, isWanted) {
    const withLayers = wordsIn("metric-search").length ? keys.slice(0, MOST_RUNS_TO_SEARCH_LAYERS) : [];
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
    const words = wordsIn("metric-search");
    const isWanted = (name) => words.every((word) => name.toLowerCase().includes(word));
    const runs = await curves.load(lines.flatMap((line) => line.keys), isWanted), loaded = [...runs.values()];
    const plain = [...new Set(loaded.flatMap((run) => run.curves.map((curve) => curve.name)))];
    const own = ["step", ...(loaded.some((run) => run.epochs) ? ["epoch"] : []), "time"];
    if (loaded.length || !byId("x-axis").length) {
      const metrics = plain.map((name) => [`:${name}`, own.includes(name) ? `${name} (logged)` : name]);
      setOptions(byId("x-axis"), [...own.map((name) => [name, name]), ...metrics]);
    }
    const [xTitle, placeIn] = curves.axis(loaded);
    const subject = byId("x-axis").value, isThinned = (run) => run.byName.get(xTitle)?.size > 1;
    const settings = {
      smoothing: +byId("smoothing").value, xTitle, hasBands: lines.length <= MOST_LINES_WITH_BANDS,
      isXEstimated: subject === "time" || (subject.startsWith(":") && loaded.some(isThinned)),
    };
    const describe = (name) => () => {
      const membersOf = (line) => line.keys
        .map((key) => ({ key, curve: runs.get(key).byName.get(name), place: placeIn(runs.get(key)) }))
        .filter(({ curve }) => curve);
      const rows = lines.map((line) => [line, membersOf(line)]).filter(([, members]) => members.length);
      return { ...metricChart(rows, settings), subject: `${subject} ${xTitle}` };
    };
    const names = [...new Set(loaded.flatMap((run) => [...run.byName.keys()]))].filter(isWanted);
    showCharts(byId("charts"), new Map(names.slice(0, curves.shown).map((name) => [name, describe(name)])));
    byId("more-charts").hidden = names.length <= curves.shown;
    byId("more-charts").textContent = `Show more (${(names.length - curves.shown).toLocaleString()} left)`;
    byId("curve-note").textContent =
      !lines.length ? "Choose a run in the table."
      : loaded.some((run) => run.leftOut) ? "Some metrics are left out to keep this file small. eventbus serve has all."
      : words.length && loaded.length > MOST_RUNS_TO_SEARCH_LAYERS
        ? `Metrics that come by the hundred are searched in the first ${MOST_RUNS_TO_SEARCH_LAYERS} runs only.`
      : !names.length ? (words.length ? "No metric matches." : "There are no curves yet. Heat maps are under Details.")
      : "";
  }),
};

/** An epoch that has not ended is taken to be as long as the one before. */
function epochAt(epochs, step) {
  const { steps, mean } = epochs ?? { steps: [] };
  if (step <= steps.at(-1) || steps.length < 2) return valueAt(epochs, step);
  return mean.at(-1) + ((step - steps.at(-1)) * (mean.at(-1) - mean.at(-2))) / (steps.at(-1) - steps.at(-2));
}
