// Works out a chart's ranges, and where in them each point lies.
//
// A chart is described by its `series`. Each has a `kind` (line, band, spikes or nonfinite), a `colour`, `x` and `y`,
// and `tell(at)`, which gives the words for a point under the pointer. A heat map has `cells` as well.

const LARGEST = 1e300;
const LINEAR = { to: (value) => value, from: (place) => place };
const LOGARITHMIC = {
  to: (value) => (value > 0 ? clamp(Math.log10(value), -250, 250) : NaN),
  from: (place) => 10 ** clamp(place, -300, 300),
};

function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}

/** The lowest and highest finite value, or null. Math.min cannot take a list as long as a heat map's. */
function extentOf(values) {
  let low = Infinity, high = -Infinity;
  for (const value of values) if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return low <= high ? [clamp(low, -LARGEST, LARGEST), clamp(high, -LARGEST, LARGEST)] : null;
}

/** With a margin, and never so narrow that its ends are the same number. */
function padded(extent, share) {
  const [low, high] = extent ?? [0, 1], size = Math.max(Math.abs(low), Math.abs(high));
  const margin = high - low > size * 1e-9 + 1 / LARGEST ? (high - low) * share : size > 1 / LARGEST ? size / 10 : 1;
  return [low - margin, high + margin];
}

/** `zoom` has the ranges that the user chose. Without one for y, it fits the points that are in view. */
function fitted(chart, zoom) {
  const scale = chart.isLog ? LOGARITHMIC : LINEAR;
  const x = zoom.x ?? chart.xRange ?? padded(extentOf(chart.series.flatMap((each) => extentOf(each.x) ?? [])), 0.03);
  if (chart.cells) return { ...chart, x, y: zoom.y ?? chart.yRange };

  const inView = (each) => each.y.filter((_, at) => !(each.x[at + 1] < x[0] || each.x[at - 1] > x[1]));
  const measured = chart.series.filter((each) => each.kind !== "nonfinite" && !each.isOffScale);
  const ends = measured.flatMap((each) => extentOf(inView(each).map(scale.to)) ?? []);
  const [low, high] = zoom.y?.map(scale.to) ?? padded(extentOf(chart.startsAtZero ? [0, ...ends] : ends), 0.06);

  // NaNs have no height, so they get a strip above the curves, with a row for each run.
  const broken = chart.series.filter((each) => each.kind === "nonfinite");
  const strip = Math.min(0.25, 0.05 * broken.length) * (high - low), top = zoom.y ? high : high + strip;
  const heightsOf = (each) => {
    if (each.kind === "nonfinite") return each.x.map(() => scale.from(top - (strip * (broken.indexOf(each) + 0.5)) / broken.length));
    // A spike that is off the scale stays at the edge. A canvas drops a whole line if one point is very far out.
    const reach = (high - low) * (each.kind === "spikes" && !zoom.y ? -0.03 : 1000);
    const [floor, ceiling] = [scale.from(low - reach), scale.from(high + reach)];
    const isGap = (value) => chart.isLog && value <= 0 && each.kind === "line";
    return each.y.map((value) => (isGap(value) ? NaN : clamp(value, floor, ceiling)));
  };
  const series = chart.series.map((each) => ({ ...each, y: heightsOf(each) }));
  const range = (end) => [scale.from(low), scale.from(end)];
  return { ...chart, series, x, y: range(top), labelledY: strip ? range(top - strip) : null };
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
