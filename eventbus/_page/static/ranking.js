// Ranks and groups the runs that the filter leaves, by the rules of comparing.py and families.py.

const LAST_OF_TRAINING = 0, LAST_RESULT = 1, BEST = 2;

const asNumber = (value) => numberIn(value) ?? NaN;
const criterionOf = (score) => score && JSON.stringify([score.metric, score.mode, score.grade]);
const headingOf = (score) => `${score.grade === BEST ? "best" : "last"} ${score.metric}`;
/** Equal for values that are one setting, such as 0.001 and "1e-3". */
const samenessOf = (value) => (/^\d{16,}$/.test(value) ? value : JSON.stringify([`${numberIn(value) ?? value}`, value === null]));

/** A run's own, unless the reader has chosen a metric or a direction. */
function scoreOf(run, monitor, chosenMode) {
  const name = monitor || run.monitored, found = run.metrics.get(name);
  if (!monitor && !(chosenMode && found)) return run.ownScore && { ...run.ownScore, mode: chosenMode || run.ownScore.mode, value: asNumber(run.ownScore.value) };
  if (!found) return null;
  const mode = chosenMode || found.mode, end = mode && mode in found ? mode : "last";
  return { metric: name, mode, grade: end === "last" ? LAST_RESULT : BEST, value: asNumber(found[end]), ranks: found.ranks?.[end] ?? "" };
}

function badnessOf(score) {
  if (!Number.isFinite(score?.value)) return Infinity;
  return { min: score.value, max: -score.value }[score.mode] ?? 0;
}

/** A best stays a best if the run then dies, but the last value of such a run is no result. */
function isCutShort(run) {
  return Boolean(run.score) && run.score.grade !== BEST && !run.wentWell && !run.isGoing;
}

function sortedBy(items, keysOf) {
  const compare = (ones, others) => ones.reduce((found, one, at) => found || (one > others[at]) - (one < others[at]), 0);
  return items.map((item) => [keysOf(item), item]).sort(([a], [b]) => compare(a, b)).map(([, item]) => item);
}

/** Gives the runs from the best, the leading criterion's score, and the place of any score's criterion. */
function ranked(runs) {
  const rivals = [...Map.groupBy(runs.filter((run) => run.score), (run) => criterionOf(run.score)).values()];
  const order = sortedBy(rivals, (each) => [-each[0].score.grade, -each.length]).map(([run]) => criterionOf(run.score));
  const placeOf = (score) => (score ? order.indexOf(criterionOf(score)) : Infinity);
  const bestFirst = sortedBy(runs, (run) => [placeOf(run.score), isCutShort(run), run.score ? badnessOf(run.score) : 0]);
  return { runs: bestFirst, leading: bestFirst[0]?.score, placeOf };
}

/** The best run of each criterion that has a contest and a known direction. */
function winnersOf({ runs, leading }) {
  const mayWin = ({ score }) => score?.mode && (score.grade > LAST_OF_TRAINING || leading.grade === LAST_OF_TRAINING);
  const contests = [...Map.groupBy(runs.filter(mayWin), (run) => criterionOf(run.score)).values()].filter((each) => each.length > 1);
  return new Set(contests.map(([first]) => first).filter((run) => !isCutShort(run) && badnessOf(run.score) < Infinity));
}

function spreadOf(values) {
  const mean = values.reduce((sum, value) => sum + value / values.length, 0);
  const deviation = Math.hypot(...values.map((value) => value - mean)) / Math.sqrt(values.length - 1);
  return values.length ? { mean, deviation, count: values.length } : null;
}

function whyNotCounted(run, leading) {
  if (!run.wentWell) return run.columns.status;
  const found = leading && run.metrics.get(leading.metric);
  if (run.hasDiverged || (found && !Number.isFinite(asNumber(found.last)))) return "diverged";
  return run.score && criterionOf(run.score) === criterionOf(leading) ? null : "with no result";
}

/** A mean counts the runs that ended well with a finite result, and of each seed only one. */
function familyOf(runs) {
  const leading = runs.find((run) => run.score && run.wentWell)?.score, byTrial = new Map(), reasons = [];
  for (const run of sortedBy(runs, ({ columns }) => [columns.parent !== null, -columns.started])) {
    const reason = whyNotCounted(run, leading) ?? (byTrial.has(run.trial) ? "repeated" : null);
    if (reason) reasons.push(reason);
    else byTrial.set(run.trial, run);
  }
  const counted = runs.filter((run) => byTrial.get(run.trial) === run), spread = spreadOf(counted.map((run) => run.score.value));
  const words = Map.groupBy([...counted.map((run) => run.columns.status), ...reasons.sort()], (word) => word);
  const statuses = [...words].map(([word, each]) => `${each.length} ${word}`).join(", ");
  return { runs, counted, spread, statuses, score: spread && { ...leading, value: spread.mean, ranks: "" } };
}

/** `key` is "seeds", or a key of the filter. The best mean comes first. */
function familiesOf({ runs, placeOf }, key) {
  const members = Map.groupBy(runs, (run) => (key === "seeds" ? run.experiment : samenessOf(valueOf(run, key))));
  const families = [...members].map(([id, each]) => ({ id, ...familyOf(each) }));
  return sortedBy(families, ({ score }) => [placeOf(score), score ? badnessOf(score) : 0]);
}

/** The settings that are not the same in all runs. Those that were swept come first, and then those that some lack. */
function differing(runs) {
  const first = new Map(), present = new Map(), swept = new Set(), bookkeeping = new Set(store.overview.bookkeeping);
  for (const [name, value] of runs.flatMap((run) => [...run.settings])) {
    if (!first.has(name)) first.set(name, value);
    present.set(name, (present.get(name) ?? 0) + 1);
    if (value !== first.get(name) && samenessOf(value) !== samenessOf(first.get(name))) swept.add(name);
  }
  const names = [...present.keys()].filter((name) => swept.has(name) || present.get(name) < runs.length);
  const { seeds } = store.overview, order = new Map(store.overview.settings.map((name, at) => [name, at]));
  return sortedBy(names, (name) => [bookkeeping.has(name), !swept.has(name), seeds.includes(name), -present.get(name), order.get(name)]);
}
