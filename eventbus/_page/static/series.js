// Turns runs' curves into what a chart draws: lines, bands, spikes and NaNs.
//
// A member is one run's part in a line: its `run`, its `curve`, its `superseded` curves, and `place(step)` on the x-axis.

const DIVERGED_FACTOR = 100, MOST_POINTS_OF_A_MEAN = 1500;
const ASIDE = { dash: [2, 3], opacity: 0.8, isHollow: true, isAside: true };

/** The mean and deviation at each place on the x-axis, of the runs that have reached it. */
function spreadOverAxis(members, reach) {
  const curves = members.map(({ curve, place }) => {
    const x = curve.steps.map(place), slack = curve.width && x.length > 1 ? (x.at(-1) - x[0]) / (x.length - 1) / 2 : 0;
    return { steps: x, mean: smoothed(curve, reach), slack };
  });
  const all = [...new Set(curves.flatMap((curve) => curve.steps))].sort((a, b) => a - b), every = Math.ceil(all.length / MOST_POINTS_OF_A_MEAN);
  const valuesAt = (x) => curves.flatMap((curve) => {
    const [first, last] = [curve.steps[0], curve.steps.at(-1)];
    return x >= first - curve.slack && x <= last + curve.slack ? [valueAt(curve, clamp(x, first, last))] : [];
  });
  return all.filter((_, at) => at % every === 0 || at === all.length - 1).map((x) => ({ x, ...spreadOf(valuesAt(x)) }));
}

/** Runs can only be averaged along an axis that each of them goes up. */
function haveAMean(members) {
  const rises = (x) => x.every((place, at) => Number.isFinite(place) && !(place < x[at - 1]));
  return members.length > 1 && members.every(({ curve, place }) => rises(curve.steps.map(place)));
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
  if (haveAMean(members)) {
    const points = spreadOverAxis(members, reach), isExact = () => members.every(({ curve }) => !curve.width);
    const meanLine = (name, some, words) => made("line", name, some.map(({ x }) => x), some.map(({ mean }) => mean), (at) => words(some[at]), isExact);
    const spread = ({ mean, deviation, count }) => `mean ${rounded(mean, 5)}${count > 1 ? ` ± ${rounded(deviation, 2)}` : ""} of ${count}`;
    const ofAll = points.filter(({ count }) => count === members.length), line = meanLine(label, ofAll, (point) => `${spread(point)} runs`);
    const edge = (sign) => ofAll.map((point) => point.mean + sign * point.deviation);
    series.push({ ...band(line.x, edge(-1), edge(1), colour), isSpread: true }, { ...line, dash });
    // A mean of fewer runs is another quantity, so no line joins the two.
    const parts = points.flatMap((point, at) => (at && point.count !== points[at - 1].count ? [{ x: point.x, mean: NaN, count: 0 }, point] : [point]));
    if (ofAll.length < points.length) {
      const ofSome = meanLine(`${label}, some runs`, parts.filter(({ count }) => count < members.length), (point) => `${spread(point)} of its ${members.length} runs`);
      series.push({ ...ofSome, ...ASIDE, isOfSomeRuns: true });
    }
  } else {
    for (const { run, curve, place } of members) {
      const line = { ...lineOf(members.length > 1 ? run.label : label, curve, place), dash };
      if (curve.counts?.some((count) => count > 1)) series.push(band(line.x, curve.low, curve.high, colour, bandOpacity));
      series.push(line);
    }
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
      series.push({ ...lineOf(name, each, place), ...ASIDE });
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
  const extents = rows.map(({ series }) => extentOf(series.filter((each) => each.kind === "line" && !each.isAside).flatMap((line) => line.y)) ?? []);
  const sizes = extents.map((extent) => Math.max(...extent.map(Math.abs))).filter(Number.isFinite).sort((a, b) => a - b);
  const limit = DIVERGED_FACTOR * sizes[(sizes.length - 1) >> 1];
  return rows.flatMap(({ series, mode, isWinner }, at) => {
    const worst = { min: extents[at][1], max: -extents[at][0] }[mode];
    return series.map((each) => ({ ...each, isOffScale: limit > 0 && worst > limit && !isWinner }));
  });
}
