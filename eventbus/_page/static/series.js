// Turns runs' curves into what a chart draws: lines, bands, spikes and NaNs.

const MOST_SPIKES = 12;
const DIVERGED_FACTOR = 100;

function covers(curve, step) {
  return step >= curve?.steps[0] && step <= curve.steps.at(-1);
}

/** The value of a curve at any step between its ends, and NaN outside them. */
function valueAt(curve, step) {
  if (!covers(curve, step)) return NaN;
  const { steps, mean } = curve;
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

/** The stretches whose lowest or highest value stands out, from the largest. */
function spikesOf({ steps, mean, low, high }) {
  const found = [];
  for (const [extremes, sign] of low ? [[high, 1], [low, -1]] : []) {
    const reaches = extremes.map((value, at) => (Number.isFinite(value) ? Math.abs(value - mean[at]) : 0));
    reaches.forEach((reach, at) => {
      const isRoundingError = reach <= Math.abs(mean[at]) * 1e-5;
      const isWider = reach > 3 * Math.min(reaches[at - 1] ?? Infinity, reaches[at + 1] ?? Infinity);
      // On a steep slope a stretch is wide too, but the next one goes further.
      const jump = sign * (extremes[at] - extremes[at - 1]), isPeak = !(sign * (extremes[at + 1] - extremes[at]) > 0);
      if (isRoundingError || !isWider || !isPeak) return;
      const around = reaches.slice(Math.max(0, at - 10), at + 11).sort((a, b) => a - b);
      const noise = around[Math.floor((around.length - 1) * 0.75)];
      if (jump > 5 * noise) found.push({ step: steps[at], value: extremes[at], isUp: sign > 0, reach });
    });
  }
  return found.sort((a, b) => b.reach - a.reach).slice(0, MOST_SPIKES);
}

/** The mean and deviation of the runs that have reached each step. As in the table, one NaN makes the mean NaN. */
function spreadOf(members, smoothing) {
  const curves = members.map(({ curve }) => ({ steps: curve.steps, mean: smoothed(curve.mean, smoothing) }));
  const all = [...new Set(curves.flatMap((curve) => curve.steps))].sort((a, b) => a - b);
  const steps = all.filter((_, at) => at % Math.ceil(all.length / 1000) === 0 || at === all.length - 1);
  const average = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  return steps.map((step) => {
    const values = curves.filter((curve) => covers(curve, step)).map((curve) => valueAt(curve, step));
    const mean = average(values), squares = values.reduce((sum, value) => sum + (value - mean) ** 2, 0);
    const x = average(members.map(({ place }) => place(step)).filter(Number.isFinite));
    return { x, mean, deviation: Math.sqrt(squares / (values.length - 1)), count: values.length };
  });
}

/** The area between two curves, as one outline. */
function band(x, low, high, colour) {
  const kept = x.map((_, at) => at).filter((at) => [x[at], low[at], high[at]].every(Number.isFinite));
  const back = kept.toReversed();
  return {
    kind: "band", colour, x: [...kept, ...back].map((at) => x[at]),
    y: [...kept.map((at) => high[at]), ...back.map((at) => low[at])],
  };
}

/** One row's line, with its band, and each of its runs' spikes and NaNs. */
function seriesOf({ label, colour, dash }, members, { smoothing, xTitle, isXEstimated, hasBands }) {
  const near = isXEstimated || members.some(({ curve }) => curve.size > 1) ? "near " : "";
  const made = (kind, name, x, y, wordsAt) => ({
    kind, name, colour, x, y, tell: (at) => [name, wordsAt(at), `${near}${xTitle} ${rounded(x[at], 6)}`],
  });
  const series = [];
  if (members.length > 1) {
    const points = spreadOf(members, smoothing), x = points.map((point) => point.x);
    const edge = (sign) => points.map((point) => point.mean + sign * point.deviation);
    const spread = ({ mean, deviation, count }) =>
      count > 1 ? `mean ${rounded(mean, 5)} ± ${rounded(deviation, 2)} of ${count} runs` : `${rounded(mean, 5)}, of one run only`;
    const means = points.map((point) => point.mean);
    series.push(band(x, edge(-1), edge(1), colour), { ...made("line", label, x, means, (at) => spread(points[at])), dash });
  } else {
    const [{ curve, place }] = members, x = curve.steps.map(place), y = smoothed(curve.mean, smoothing);
    const range = (at) => (curve.low ? `, mean of ${rounded(curve.low[at], 4)} to ${rounded(curve.high[at], 4)}` : "");
    if (curve.low && hasBands) series.push(band(x, curve.low, curve.high, colour));
    series.push({ ...made("line", label, x, y, (at) => rounded(y[at], 6) + (smoothing ? " smoothed" : range(at))), dash });
  }
  for (const { key, curve, place } of members) {
    const name = store.overview.runs[key].label, spikes = (curve.spikes ??= spikesOf(curve)), { nonfinite } = curve;
    const [x, y] = [spikes.map((each) => place(each.step)), spikes.map((each) => each.value)];
    const isUp = spikes.map((each) => each.isUp);
    if (spikes.length) series.push({ ...made("spikes", name, x, y, (at) => `spike to ${rounded(y[at], 6)}`), isUp });
    if (nonfinite.length) series.push(made("nonfinite", name, nonfinite.map(([step]) => place(step)), [], (at) => nonfinite[at][1]));
  }
  return series;
}

/** One run that blew up would press all the others flat. Marks the series of such rows, so that the scale ignores them. */
function withDivergedMarked(rows) {
  const sizes = rows.map((series) => Math.max(...(extentOf(series.find((each) => each.kind === "line").y) ?? []).map(Math.abs)));
  const known = sizes.filter(Number.isFinite).sort((a, b) => a - b), limit = DIVERGED_FACTOR * known[(known.length - 1) >> 1];
  return rows.map((series, at) => series.map((each) => ({ ...each, isOffScale: limit > 0 && sizes[at] > limit })));
}
