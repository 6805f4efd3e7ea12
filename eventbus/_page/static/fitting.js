// Works out a chart's ranges, and where in them each point lies.
//
// A chart is described by:
//   series        Each has a `kind` (line, band, points, spikes, fork or nonfinite), a `colour`, `x` and `y`, and
//                 perhaps `tell(at)`, which gives the words for a point under the pointer.
//                 The scale ignores one that `isOffScale`.
//   xTitle, note  The x-axis's title, and a remark for the caption.
//   xRange, xTicks   The whole x-axis if the series do not show it, and pairs of a place and its label.
//   isLog, startsAtZero
//   cells, yRange, height   For a heat map only.

const LARGEST = 1e300;
/** In heights of the lines: how far beyond them a band or a spike may stretch the scale. */
const MOST_STRETCH = 1;
/** In heights of the chart. A canvas drops a whole line if one of its points is very far out. */
const FURTHEST_POINT = 1000, SPIKE_INSET = 0.03;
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

function scaleOf(chart) {
  return chart.isLog ? LOGARITHMIC : LINEAR;
}

/** The heights, on the chart's scale, that hold the points between two places on the x-axis. */
function heightsToFit(chart, [left, right]) {
  const inView = ({ kind, x, y }) => {
    const beside = kind === "line" ? 1 : 0;  // a line runs on to the first point beyond the edge
    return y.filter((_, at) => !(x[at + beside] < left || x[at - beside] > right)).map(scaleOf(chart).to);
  };
  const heightsOf = (...kinds) => chart.series.filter((each) => kinds.includes(each.kind) && !each.isOffScale).flatMap(inView);
  const spreads = chart.series.filter((each) => each.isSpread && !each.isOffScale).flatMap(inView);
  const [low, high] = extentOf([...heightsOf("line", "points"), ...spreads]) ?? [], reach = (high - low) * MOST_STRETCH;
  const near = heightsOf("band", "spikes").filter((height) => height >= low - reach && height <= high + reach);
  return padded(extentOf([low, high, chart.startsAtZero ? 0 : NaN, ...(extentOf(near) ?? [])]), 0.06);
}

/** A series' values, brought within reach of the heights from `low` to `high`. */
function reachable({ kind, y }, chart, [low, high], { pinsSpikes }) {
  const scale = scaleOf(chart), reach = (high - low) * (kind === "spikes" && pinsSpikes ? -SPIKE_INSET : FURTHEST_POINT);
  const [floor, ceiling] = [scale.from(low - reach), scale.from(high + reach)];
  return y.map((value) => (chart.isLog && value <= 0 && kind === "line" ? NaN : clamp(value, floor, ceiling)));
}

/** `zoom` has the ranges that the user chose. Without one for y, it fits the points that are in view. */
function fitted(chart, zoom) {
  const wholeX = chart.xRange ?? padded(extentOf(chart.series.flatMap((each) => extentOf(each.x) ?? [])), 0.03);
  const x = zoom.x ?? wholeX, scale = scaleOf(chart);
  if (chart.cells) return { ...chart, wholeX, x, y: zoom.y ?? chart.yRange };

  const [low, high] = zoom.y?.map(scale.to) ?? heightsToFit(chart, x);
  // NaNs have no height, so they get a strip above the curves, with a row for each run.
  const broken = chart.series.filter((each) => each.kind === "nonfinite");
  const strip = Math.min(0.25, 0.05 * broken.length) * (high - low), top = zoom.y ? high : high + strip;
  const rowOf = (each) => scale.from(top - (strip * (broken.indexOf(each) + 0.5)) / broken.length);
  const series = chart.series.map((each) => ({
    ...each, y: broken.includes(each) ? each.x.map(() => rowOf(each)) : reachable(each, chart, [low, high], { pinsSpikes: !zoom.y }),
  }));
  const upTo = (end) => [scale.from(low), scale.from(end)];
  return { ...chart, series, wholeX, x, y: upTo(top), labelledY: strip ? upTo(top - strip) : null };
}
