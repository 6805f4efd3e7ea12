// The table's rows and columns, for the runs that the filter leaves.
//
// A row has an `id`, a `label`, its `runs`, those that are `drawn`, and its `score`. A column has a `key` to sort by, a
// `heading`, and `cell(row)`, which gives a text and the value that it stands for.

const LEADING_METRICS = 3;

function leadingMetrics(runs, leading) {
  const votes = new Map();
  for (const run of runs) {
    [...run.metrics.keys()].slice(0, LEADING_METRICS).forEach((name, at) => votes.set(name, (votes.get(name) ?? 0) + LEADING_METRICS - at));
  }
  const names = sortedBy([...votes.keys()], (name) => [-votes.get(name)]).slice(0, LEADING_METRICS);
  return names.filter((name) => !leading || `last ${name}` !== headingOf(leading));
}

/** A score names its metric if that differs from the column's heading. */
function scoreColumn(leading, suffix, textOf) {
  const cell = (row) => {
    if (!row.score) return ["-", null];
    return criterionOf(row.score) === criterionOf(leading) ? [textOf(row), row.score.value] : [`(${headingOf(row.score)} ${textOf(row)})`, null];
  };
  return { key: "best", heading: (leading ? headingOf(leading) : "best") + suffix, isNumeric: true, cell };
}

function settingColumn(key, runs) {
  const isNumeric = runs.every((run) => typeof (valueOf(run, key) ?? 0) === "number");
  const cell = (row) => [settingText(valueOf(row.runs[0], key)), valueOf(row.runs[0], key) ?? null];
  return { key, heading: key.replace(/^config\//, ""), isNumeric, cell };
}

function runTable(ranking, settings) {
  const { runs, leading } = ranking, winners = winnersOf(ranking);
  const column = (key, heading, textOf = (value) => value ?? "", isNumeric = false) => ({
    key, heading, isNumeric, cell: ({ runs: [run] }) => [`${textOf(valueOf(run, key), run)}`, valueOf(run, key) ?? null],
  });
  const ifAny = (made) => (runs.some((run) => valueOf(run, made.key)) ? [made] : []);
  const lastText = (name) => (value, run) => (value === undefined ? "-" : numberText(asNumber(value)) + (run.metrics.get(name).ranks?.last ?? ""));
  const checkpoint = column("best_checkpoint", "best checkpoint", (_, run) => run.checkpoint.replace(/^.+(.{35})$/, "…$1") || "-");
  const columns = [
    { ...column("name", "run"), cell: ({ runs: [run] }) => [run.label, run.columns.name] },
    column("status", "status", (status, run) => (run.wentWell && run.hasDiverged ? `${status}, diverged` : status)),
    column("step", "step", (_, run) => run.progress, true),
    ...ifAny(column("eta", "ETA", (value) => (value === null ? "" : durationText(value)), true)),
    scoreColumn(leading, "", ({ score }) => numberText(score.value) + score.ranks),
    ...settings.slice(0, 3).map((name) => settingColumn(`config/${name}`, runs)),
    ...leadingMetrics(runs, leading).map((name) => column(`last/${name}`, `last ${name}`, lastText(name), true)),
    column("seconds", "time", durationText, true),
    ...["tags", "note", "parent"].flatMap((key) => ifAny(column(key, key))),
    ...(runs.some((run) => run.checkpoint) ? [checkpoint] : []),
    ...ifAny(column("error", "error")),
    ...settings.slice(3).map((name) => settingColumn(`config/${name}`, runs)),
  ];
  const rows = runs.map((run) => ({ id: run.key, label: run.label, runs: [run], drawn: [run], score: run.score, isWinner: winners.has(run) }));
  return { columns, rows, leading };
}

function spreadText(spread) {
  if (!spread) return "-";
  const deviation = Number.isFinite(spread.deviation) ? ` ± ${Number(spread.deviation.toPrecision(2))}` : "";
  return `${numberText(spread.mean)}${deviation} (n=${spread.count})`;
}

function familyTable(ranking, settings, key) {
  const families = familiesOf(ranking, key), { runs, leading } = ranking;
  const unshared = new Set([...store.overview.seeds, ...store.overview.bookkeeping]);
  const isShared = (name) => families.every((each) => new Set(each.runs.map((run) => samenessOf(run.settings.get(name)))).size === 1);
  const keys = key === "seeds" ? settings.filter((name) => !unshared.has(name) && isShared(name)).map((name) => `config/${name}`) : [key];
  const shared = keys.map((each) => settingColumn(each, runs));
  const rows = families.map((family) => {
    const names = new Set(family.runs.map((run) => (key === "seeds" ? run.experimentName : run.columns.name))), [first] = names;
    const pairs = shared.filter((column) => column.cell(family)[1] !== null).map((column) => `${column.heading}=${column.cell(family)[0]}`);
    // A line is the mean of the runs that count, and of those that still may.
    const drawn = family.runs.filter((run) => run.isGoing || family.counted.includes(run));
    return {
      ...family, name: names.size > 1 ? `${first} and ${names.size - 1} more` : first, drawn: drawn.length ? drawn : family.runs,
      label: [...(key === "seeds" || !pairs.length ? [first] : []), ...pairs.slice(0, 4)].join(" "),
    };
  });
  const lastColumn = (name) => ({
    key: `last/${name}`, heading: `last ${name}`, isNumeric: true,
    cell: ({ counted }) => {
      const spread = spreadOf(counted.filter((run) => run.metrics.has(name)).map((run) => asNumber(run.metrics.get(name).last)));
      return [spreadText(spread), spread?.mean ?? null];
    },
  });
  const columns = [
    { key: "name", heading: "runs", cell: (row) => [row.name, row.name] },
    { key: "status", heading: "status", cell: (row) => [row.statuses, row.statuses] },
    scoreColumn(leading, ", mean ± sd", (row) => spreadText(row.spread)),
    ...shared,
    ...leadingMetrics(runs, leading).map(lastColumn),
  ];
  return { columns, rows, leading };
}
