// Arithmetic on a curve: `steps` and `mean`, and if it is thinned the `width`, `low`, `high` and `counts` of its stretches.

/** The last place whose step is at most this one, or -1. */
function lastAtMost(steps, step) {
  let low = 0, high = steps.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (steps[middle] <= step) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** The value at any step. Beyond its ends the curve goes straight on, so that no step is left without one. */
function valueAt({ steps, mean }, step) {
  const before = lastAtMost(steps, step);
  if (steps[before] === step || steps.length < 2) return mean[Math.max(0, before)] ?? NaN;
  const at = clamp(before, 0, steps.length - 2);
  return mean[at] + (mean[at + 1] - mean[at]) * ((step - steps[at]) / (steps[at + 1] - steps[at]) || 0);
}

/** With one finite value for each step, as an axis needs. */
function asAxis({ steps, mean, width }) {
  const kept = [...steps.keys()].filter((at) => Number.isFinite(mean[at]) && steps[at] !== steps[at + 1]);
  return { steps: kept.map((at) => steps[at]), mean: kept.map((at) => mean[at]), width };
}

/** In stretches of this width, so that runs with the same values get the same line whatever their lengths. */
function coarsened(curve, width) {
  if (width <= curve.width) return curve;
  const { steps, mean, low = mean, high = mean, counts } = curve, made = { steps: [], mean: [], low: [], high: [], counts: [] };
  for (const all of Map.groupBy(steps.keys(), (at) => Math.floor(steps[at] / width)).values()) {
    const finite = all.filter((at) => Number.isFinite(mean[at]));
    const count = finite.reduce((sum, at) => sum + (counts?.[at] ?? 1), 0);
    const average = (values) => finite.reduce((sum, at) => sum + values[at] * ((counts?.[at] ?? 1) / count), 0);
    made.steps.push(count ? finite.reduce((sum, at) => sum + steps[at] * (counts?.[at] ?? 1), 0) / count : steps[all[0]]);
    made.mean.push(count ? average(mean) : NaN);
    made.low.push(count ? Math.min(...finite.map((at) => low[at])) : NaN);
    made.high.push(count ? Math.max(...finite.map((at) => high[at])) : NaN);
    made.counts.push(count);
  }
  return { ...curve, ...made, width };
}

/**
 * Each value is read off a line that is fitted to the steps within `reach` on both sides, so nothing lags.
 * The reach grows from the run's first step, where a loss falls fastest.
 */
function smoothed({ steps, mean, counts, firstStep }, reach) {
  return mean.map((own, centre) => {
    const radius = reach * Math.tanh((steps[centre] - firstStep) / (2 * reach));
    if (!Number.isFinite(own) || !(radius > 0)) return Number.isFinite(own) ? own : NaN;
    let w = 0, wx = 0, wxx = 0, wy = 0, wxy = 0, low = own, high = own;
    for (let at = lastAtMost(steps, steps[centre] - radius) + 1; steps[at] < steps[centre] + radius; at++) {
      if (!Number.isFinite(mean[at])) continue;
      const x = (steps[at] - steps[centre]) / radius, y = mean[at], weight = (1 - x * x) * (counts?.[at] ?? 1);
      w += weight, wx += weight * x, wxx += weight * x * x, wy += weight * y, wxy += weight * x * y;
      low = Math.min(low, y), high = Math.max(high, y);
    }
    const fitted = (wy * wxx - wxy * wx) / (w * wxx - wx * wx);
    return Number.isFinite(fitted) ? clamp(fitted, low, high) : own;
  });
}
