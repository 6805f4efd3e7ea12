// The result against one setting, with a point for each row of the table.

const MOST_CATEGORIES = 8;

/** A few values, or texts, get even places. Many numbers keep theirs, by their logarithm if they span decades. */
function scatterAxis(values) {
  const distinct = [...new Map(values.map((value) => [samenessOf(value), value])).values()], numbers = distinct.map(numberIn);
  if (distinct.length <= MOST_CATEGORIES || !numbers.every(Number.isFinite)) {
    const ordered = sortedBy(distinct, (value) => [numberIn(value) ?? Infinity, settingText(value)]), keys = ordered.map(samenessOf);
    const texts = ordered.map(settingText), labels = texts.some((text) => text.length > 16) ? rowLabels(texts, 16) : texts;
    const xTicks = labels.map((label, at) => [at, label]);
    return { place: (value) => keys.indexOf(samenessOf(value)), xTicks, xRange: [-0.5, Math.max(1, ordered.length) - 0.5] };
  }
  const [low, high] = extentOf(numbers);
  if (!(low > 0 && high > 100 * low)) return { place: numberIn };
  const first = Math.floor(Math.log10(low)), powers = Array.from({ length: Math.ceil(Math.log10(high)) - first + 1 }, (_, at) => first + at);
  return { place: (value) => Math.log10(numberIn(value)), xTicks: powers.map((power) => [power, rounded(10 ** power, 1)]) };
}

function scatterChart(key) {
  const name = key.replace(/^config\//, ""), colours = new Map(table.lines().map((line) => [line.row, line.colour]));
  const hasOneValue = ({ runs }) => valueOf(runs[0], key) !== undefined && new Set(runs.map((run) => samenessOf(valueOf(run, key)))).size === 1;
  const isComparable = ({ score }) => criterionOf(score) === criterionOf(table.leading) && Number.isFinite(score?.value);
  const rows = table.rows.filter((row) => hasOneValue(row) && isComparable(row));
  const { place, ...axis } = scatterAxis(rows.map((row) => valueOf(row.runs[0], key)));
  const series = rows.toReversed().map((row) => {
    const [run] = row.runs, value = valueOf(run, key), isSound = Boolean(row.statuses) || run.wentWell;
    const words = [row.label, `${row.spread ? spreadText(row.spread) : rounded(row.score.value, 7)}, ${row.statuses ?? run.columns.status}`, `${name} ${settingText(value)}`];
    return { kind: "points", name: row.label, colour: colours.get(row) ?? COLOURS.at(-1), isHollow: !isSound, x: [place(value)], y: [row.score.value], tell: () => words };
  });
  const notes = [
    series.some((each) => each.isHollow) && "a ring has not ended well",
    rows.length < table.rows.length && `${countText(table.rows.length - rows.length, "row")} with no such result or setting left out`,
  ];
  return { series, ...axis, xTitle: name, isLog: Boolean(view.get("log")), note: notes.filter(Boolean).join("; ") };
}

function drawScatter() {
  const key = view.get("plotted"), charts = new Map();
  if (key && table.leading) {
    charts.set(`${headingOf(table.leading)} against ${key.replace(/^config\//, "")}`, { subject: key, describe: () => scatterChart(key) });
  }
  showCharts(byId("scatter"), charts);
}
