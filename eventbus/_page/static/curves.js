// The charts of the chosen runs' metrics.

const CHARTS_AT_A_TIME = 12;
/** As shares of the steps in view: what is fetched beyond them, and how far the most smoothing reaches. */
const MARGIN = 0.12, LONGEST_REACH = 0.1;
const FEWEST_STRETCHES = 100, SAMPLES_OF_AN_AXIS = 1000;

/** The chosen x-axis. `curveOf` gives a run's curve from steps to places on it, and is absent for the step itself. */
function xAxis(runs) {
  const choice = view.get("x"), name = choice.slice(1);
  if (!choice) return { title: "step", subject: "step" };
  if (choice === "epoch") return { title: choice, subject: choice, isExact: true, curveOf: async (run) => (await store.load("curves", run.key))?.epochs };
  if (choice !== "time") return { title: name, subject: choice, curveOf: (run, steps) => store.curve(run.key, name, steps) };
  const longest = Math.max(0, ...runs.map((run) => run.columns.seconds));
  const [title, unit] = longest > 7200 ? ["hours", 3600] : longest > 300 ? ["minutes", 60] : ["seconds", 1];
  const inUnit = (curve) => curve && { ...curve, mean: curve.mean.map((seconds) => seconds / unit) };
  return { title, subject: title, curveOf: async (run, steps) => inUnit(await store.seconds(run.key, steps)) };
}

/** The range of steps that a zoom shows of a run. On another axis it is narrowed down twice, each time with a finer curve. */
async function stepsInView(run, axis, [left, right], whole) {
  if (!axis.curveOf) return [left, right];
  let steps = whole;
  for (const asked of [undefined, true]) {
    const curve = asAxis((await axis.curveOf(run, asked && steps)) ?? NO_CURVE), gap = (steps[1] - steps[0]) / SAMPLES_OF_AN_AXIS;
    const samples = Array.from({ length: SAMPLES_OF_AN_AXIS + 1 }, (_, at) => steps[0] + at * gap), places = samples.map((step) => valueAt(curve, step));
    const seen = samples.filter((_, at) => Math.max(places[at], places[at + 1] ?? places[at]) >= left && Math.min(places[at], places[at + 1] ?? places[at]) <= right);
    const slack = gap + (curve.width ?? 0);
    if (seen.length) steps = [seen[0] - slack, seen.at(-1) + gap + slack];
  }
  return steps;
}

/** Null if the run lacks the metric. */
async function memberOf(run, name, axis, zoom) {
  const whole = await store.curve(run.key, name), wantsSuperseded = view.get("superseded") && !axis.curveOf;
  if (!whole) return null;
  const ends = [whole.steps[0] - whole.width, whole.steps.at(-1) + whole.width];
  const inView = zoom.x && (await stepsInView(run, axis, zoom.x, ends)), margin = inView && (inView[1] - inView[0]) * MARGIN;
  const steps = inView?.every(Number.isFinite) ? [Math.floor(inView[0] - margin), Math.ceil(inView[1] + margin)] : undefined;
  const [curve, superseded, placing, wholePlacing] = await Promise.all([
    store.curve(run.key, name, steps), wantsSuperseded ? store.superseded(run.key, name, steps) : [], axis.curveOf?.(run, steps), axis.curveOf?.(run),
  ]);
  if (!whole.steps.length && !superseded.length) return null;
  const placer = (found) => (axis.curveOf ? (step) => valueAt(found, step) : (step) => step), own = asAxis(placing ?? NO_CURVE);
  return {
    run, place: placer(own), inView: inView || ends, wholeX: whole.steps.map(placer(asAxis(wholePlacing ?? NO_CURVE))),
    curve: { ...(curve ?? whole), firstStep: whole.steps[0] }, superseded: superseded.map((each) => ({ ...each, firstStep: each.steps[0] })),
    isXEstimated: Boolean(axis.curveOf) && !axis.isExact && (own.width > 0 || (curve ?? whole).steps.some((step) => own.steps[lastAtMost(own.steps, step)] !== step)),
  };
}

async function metricChart(name, lines, axis, outlines, zoom) {
  const membersOf = async ({ row }) => (await Promise.all(row.drawn.map((run) => memberOf(run, name, axis, zoom)))).filter(Boolean);
  const rows = (await Promise.all(lines.map(async (line) => ({ line, members: await membersOf(line) })))).filter((row) => row.members.length);
  const members = rows.flatMap((row) => row.members), isLog = Boolean(view.get("log"));
  const [first, last] = extentOf(members.flatMap((each) => each.inView)) ?? [0, 0];
  // A saved page cannot fetch finer stretches of a long run, and a short one must not lose its own for that.
  const widest = zoom.x && !isLive ? 2 ** Math.floor(Math.log2((last - first) / FEWEST_STRETCHES)) : Infinity;
  const width = Math.max(0, ...members.map(({ curve }) => curve.width)), common = widest < 1 ? 0 : Math.min(width, widest);
  for (const each of members) {
    const { firstStep } = each.curve;
    each.curve = { ...coarsened(each.curve, common), firstStep: common ? firstStep - (firstStep % common) : firstStep };
  }
  const about = ({ run }) => outlines.get(run.key).metrics.find((each) => each.name === name);
  // A few evaluations are the results themselves.
  const maySmooth = members.some((each) => about(each)?.isOfSteps !== false || each.wholeX.length > 100);
  const reach = maySmooth ? Number(view.get("smoothing")) ** 2 * LONGEST_REACH * (last - first) : 0;
  const settings = {
    reach: reach > 1 ? reach : 0, xTitle: axis.title, isXEstimated: members.some((each) => each.isXEstimated),
    bandOpacity: clamp(0.5 / rows.length, 0.04, 0.18),
  };
  // The best run is drawn last, and so lies on top.
  const drawn = rows.toReversed().map(({ line, members }) => ({ series: seriesOf(line, members, settings), mode: about(members[0])?.mode, isWinner: line.row.isWinner }));
  const series = isLog ? drawn.flatMap((row) => row.series) : withDivergedMarked(drawn), all = series.filter((each) => each.kind === "line");
  const named = (found) => found.slice(0, 2).map((line) => line.name).join(", ") + (found.length > 2 ? ` and ${found.length - 2} more` : "");
  const offScale = all.filter((line) => line.isOffScale && !line.isAside && line.x.some(Number.isFinite)), unplaced = all.filter((line) => line.x.length && !line.x.some(Number.isFinite));
  const notes = [
    members.some(({ curve }) => curve.isOfExtremes) && "extremes of stretches",
    members.some(({ curve }) => curve.counts?.some((count) => count > 1)) && `means over ${countText(width, "step")}`,
    zoom.x && width && !isLive && "eventbus serve zooms to single steps",
    settings.reach && `smoothed over up to ±${countText(Math.round(reach), "step")}`,
    all.some((line) => line.isOfSomeRuns) && "dotted where only some runs of a group have values",
    offScale.length && `off the scale: ${named(offScale)}`,
    unplaced.length && `no ${axis.title} in ${named(unplaced)}`,
    isLog && all.some((line) => line.y.some((value) => value <= 0)) && "only values above 0",
  ];
  const wholeX = extentOf([...members.flatMap((each) => each.wholeX), ...(zoom.x ? [] : series.flatMap((each) => each.x))]);
  return { series, xTitle: axis.title, xRange: padded(wholeX, 0.03), isLog, note: notes.filter(Boolean).join("; ") };
}

const curves = {
  shown: CHARTS_AT_A_TIME,

  draw: oneAtATime(async () => {
    const lines = table.lines(), runs = lines.flatMap((line) => line.row.drawn);
    const words = view.get("search").toLowerCase().split(/\s+/).filter(Boolean);
    const patience = setTimeout(() => (byId("curve-note").textContent = "Reading the runs. A long one takes a while the first time."), 500);
    const outlines = new Map(await Promise.all(runs.map(async ({ key }) => [key, await store.outline(key, { withBulk: words.length > 0 })])));
    clearTimeout(patience);
    const loaded = [...outlines.values()], plain = [...new Set(loaded.flatMap((run) => run.metrics.map((each) => each.name)))];
    const own = [["", "step"], ...(loaded.some((run) => run.epochs) ? [["epoch", "epoch"]] : []), ["time", "time"]];
    const logged = plain.map((name) => [`:${name}`, own.some(([, label]) => label === name) ? `${name} (logged)` : name]);
    setOptions(byId("x-axis"), [...own, ...logged], view.get("x"));
    const axis = xAxis(runs), isWanted = (name) => words.every((word) => name.toLowerCase().includes(word));
    const names = [...new Set([...plain, ...loaded.flatMap((run) => run.bulk)])].filter(isWanted);
    const chartOf = (name) => [name, { subject: axis.subject, describe: (zoom) => metricChart(name, lines, axis, outlines, zoom) }];
    showCharts(byId("charts"), new Map(names.slice(0, curves.shown).map(chartOf)));
    offerMore(byId("more-charts"), names.length - curves.shown, "chart");
    byId("superseded-label").hidden = !loaded.some((run) => run.hasSuperseded);
    byId("curve-note").textContent = curves.noteOn(lines, loaded, names, axis);
  }),

  noteOn(lines, loaded, names, axis) {
    if (!lines.length) return "Choose a run in the table.";
    if (loaded.some((run) => run.leftOut)) return "Some metrics are left out to keep this file small. eventbus serve has all.";
    if (!names.length) return view.get("search") ? "No metric matches." : "There are no curves yet. Heat maps are under Details.";
    return view.get("superseded") && axis.curveOf ? "Superseded steps are drawn only against the step." : "";
  },
};
