// Everything about one run: what the server wrote of it, its heat maps, histograms and system figures.

const MOST_HISTOGRAM_GROWTH = 5;

function histogram({ snapshots }) {
  const last = snapshots.at(-1), binWidth = ({ low, high, counts }) => (high - low) / counts.length;
  const outlines = snapshots.map(({ step, low, high, counts }, at) => {
    const edge = (bin) => low + ((high - low) * bin) / counts.length;
    // In counts for a bin as wide as the last snapshot's, so that a narrower distribution is taller.
    const factor = binWidth(last) && low < high ? binWidth(last) / binWidth({ low, high, counts }) : 1;
    const tell = (point) => {
      const bin = point >> 1;
      return [`${counts[bin].toLocaleString()} values`, `from ${rounded(edge(bin), 4)} to ${rounded(edge(bin + 1), 4)}`, `step ${step}`];
    };
    return {
      kind: "line", colour: COLOURS[0], opacity: 0.15 + 0.85 * ((at + 1) / snapshots.length) ** 2, tell,
      isOffScale: factor > MOST_HISTOGRAM_GROWTH,
      x: counts.flatMap((_, bin) => [edge(bin), edge(bin + 1)]), y: counts.flatMap((count) => [count * factor, count * factor]),
    };
  });
  const { x, y } = outlines.at(-1);
  const odd = last.nonfinite ? `, with ${last.nonfinite.toLocaleString()} NaN or infinite` : "";
  const earlier = snapshots.length > 1 ? "; earlier steps are fainter" : "";
  const series = [band(x, y.map(() => 0), y, COLOURS[0]), ...outlines];
  return { series, xTitle: "value", note: `at step ${last.step}${odd}${earlier}` };
}

function systemFigure({ steps, mean, low, high, worst }) {
  const x = steps.map((seconds) => seconds / 60), tell = (at) => [rounded(mean[at], 4), `minute ${rounded(x[at], 4)}`];
  const line = { kind: "line", colour: COLOURS[0], x, y: mean, tell };
  const chart = { series: low ? [band(x, low, high, COLOURS[0]), line] : [line], xTitle: "minutes", startsAtZero: true };
  if (!worst) return chart;
  const minutes = worst.steps.map((seconds) => seconds / 60);
  const whose = (at) => (worst.ranks[at] === null ? "the worst rank" : `rank ${worst.ranks[at]}`);
  chart.series.push({
    kind: "line", colour: COLOURS[1], x: minutes, y: worst.mean,
    tell: (at) => [whose(at), rounded(worst.mean[at], 4), `minute ${rounded(minutes[at], 4)}`],
  });
  return { ...chart, note: `The middle rank, and the worst: at the end, ${whose(minutes.length - 1)}.` };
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
    const charts = (parts, describe) =>
      new Map((parts ?? []).map((part) => [part.name, (zoom) => ({ ...describe(part, zoom), subject: key })]));
    showCharts(byId("heat-maps"), charts(maps, heatMap));
    showCharts(byId("histograms"), charts(about?.histograms, histogram));
    showCharts(byId("system"), charts(about?.system, systemFigure));
    showCharts(byId("ranks"), charts(about?.ranks, rankMap));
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
