// Turns runs' curves into what a chart draws: lines, bands, spikes and NaNs.
//
// A member is one run's part in a line: its `run`, its `curve`, its `superseded` curves, and `place(step)` on the x-axis.

const DIVERGED_FACTOR = 100;

/** The mean and deviation of the runs that have reached each step. */
function spreadOverSteps(members, reach) {
  const curves = members.map(({ curve }) => ({ ...curve, mean: smoothed(curve, reach) }));
  const width = Math.max(...curves.map((curve) => curve.width));
  const all = [...new Set(curves.flatMap((curve) => curve.steps))].sort((a, b) => a - b);
  const steps = width ? all.filter((step, at) => Math.floor(step / width) !== Math.floor(all[at + 1] / width)) : all;
  const stretchOf = (step) => (width ? Math.floor(step / width) : step);
  const valuesAt = (step) => curves.flatMap((curve) => {
    const [first, last] = [curve.steps[0], curve.steps.at(-1)];
    return stretchOf(step) >= stretchOf(first) && stretchOf(step) <= stretchOf(last) ? [valueAt(curve, clamp(step, first, last))] : [];
  });
  const placeOfAll = (step) => spreadOf(members.map(({ place }) => place(step)).filter(Number.isFinite))?.mean ?? NaN;
  return steps.map((step) => ({ step, x: placeOfAll(step), ...spreadOf(valuesAt(step)) }));
}

/** The area between two curves, as one outline. */
function band(x, low, high, colour, opacity = 0.18) {
  const kept = x.map((_, at) => at).filter((at) => [x[at], low[at], high[at]].every(Number.isFinite));
  const back = kept.toReversed();
  return {
    kind: "band", colour, opacity, x: [...kept, ...back].map((at) => x[at]),
    y: [...kept.map((at) => high[at]), ...back.map((at) => low[at])],
  };
}

/** One row's line, with its band, and each of its runs' marks. */
function seriesOf({ label, colour, dash }, members, { reach, xTitle, isXEstimated, bandOpacity }) {
  const made = (kind, name, x, y, wordsAt, isExact = () => true) => ({
    kind, name, colour, x, y,
    tell: (at) => [name, wordsAt(at), `${isExact(at) && !isXEstimated ? "" : "near "}${xTitle} ${rounded(x[at], 7)}`],
  });
  const lineOf = (name, curve, place) => {
    const y = smoothed(curve, reach), isExact = (at) => !(curve.counts?.[at] > 1);
    const range = (at) => `${countText(curve.counts[at], "value")} from ${rounded(curve.low[at], 4)} to ${rounded(curve.high[at], 4)}`;
    const words = (at) => (isExact(at) ? rounded(curve.mean[at], 7) : `mean ${rounded(curve.mean[at], 6)} of ${range(at)}`);
    return made("line", name, curve.steps.map(place), y, (at) => (reach ? `${rounded(y[at], 6)} smoothed; ${words(at)}` : words(at)), isExact);
  };
  const series = [];
  if (members.length > 1) {
    const points = spreadOverSteps(members, reach), x = points.map((point) => point.x), means = points.map((point) => point.mean);
    const edge = (sign) => points.map((point) => point.mean + sign * point.deviation);
    const spread = ({ mean, deviation, count }) =>
      count > 1 ? `mean ${rounded(mean, 5)} ± ${rounded(deviation, 2)} of ${count} runs` : `${rounded(mean, 5)}, of one run only`;
    const isExact = () => members.every(({ curve }) => !curve.width);
    series.push(band(x, edge(-1), edge(1), colour), { ...made("line", label, x, means, (at) => spread(points[at]), isExact), dash });
  } else {
    const [{ curve, place }] = members, line = { ...lineOf(label, curve, place), dash };
    if (curve.counts?.some((count) => count > 1)) series.push(band(line.x, curve.low, curve.high, colour, bandOpacity));
    series.push(line);
  }
  for (const { run, curve, superseded, place } of members) {
    const addMarks = (name, { spikes, nonfinite }) => {
      const [x, y, isUp] = [spikes.map((each) => place(each.step)), spikes.map((each) => each.value), spikes.map((each) => each.isUp)];
      if (spikes.length) series.push({ ...made("spikes", name, x, y, (at) => `spike to ${rounded(y[at], 6)}`), isUp });
      if (nonfinite.length) series.push(made("nonfinite", name, nonfinite.map(([step]) => place(step)), [], (at) => nonfinite[at][1]));
    };
    addMarks(run.label, curve);
    for (const each of superseded) {
      const name = `${run.label}, superseded attempt ${each.attempt}`;
      series.push({ ...lineOf(name, each, place), dash: [1, 2], opacity: 0.7, isSuperseded: true });
      addMarks(name, each);
    }
    const fork = run.columns.parent_step;
    if (fork !== null && fork >= curve.steps[0] && fork <= curve.steps.at(-1)) {
      series.push(made("fork", run.label, [place(fork)], [valueAt(curve, fork)], () => `branches from ${run.columns.parent}`));
    }
  }
  return series;
}

/**
 * One run that blew up would press all the others flat, so the scale ignores its series.
 * That takes a known direction: a run that is far out may as well be the best.
 */
function withDivergedMarked(rows) {
  const extents = rows.map(({ series }) => extentOf(series.find((each) => each.kind === "line").y) ?? []);
  const sizes = extents.map((extent) => Math.max(...extent.map(Math.abs))).filter(Number.isFinite).sort((a, b) => a - b);
  const limit = DIVERGED_FACTOR * sizes[(sizes.length - 1) >> 1];
  return rows.flatMap(({ series, mode, isWinner }, at) => {
    const worst = { min: extents[at][1], max: -extents[at][0] }[mode];
    return series.map((each) => ({ ...each, isOffScale: limit > 0 && worst > limit && !isWinner }));
  });
}
