// The filter. Its conditions are those of `eventbus runs --where`, and a plain word is searched for.

const NUMBER = /^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$/i;
const ORDERINGS = new Map([["<", (a, b) => a < b], ["<=", (a, b) => a <= b], [">", (a, b) => a > b], [">=", (a, b) => a >= b]]);

/** A text that spells a number counts as one. Anything else gives null. */
function numberIn(value) {
  if (typeof value === "string" && NUMBER.test(value)) return Number(value.replace(/inf(inity)?/i, "Infinity"));
  return typeof value === "number" && !Number.isNaN(value) ? value : null;
}

/** A column, else a setting, else a metric's last value. It is undefined if the run has none. */
function valueOf(run, key) {
  if (key === "best") return run.score?.grade === BEST ? run.score.value : null;
  if (Object.hasOwn(run.columns, key)) return run.columns[key];
  const [, kind, name] = key.match(/^(config|last|min|max)\/(.*)$/s) ?? [];
  if (kind === "config" && run.settings.has(name)) return run.settings.get(name);
  if (kind && kind !== "config" && run.metrics.has(name)) return run.metrics.get(name)[kind] ?? null;
  return run.settings.has(key) ? run.settings.get(key) : run.metrics.get(key)?.last;
}

function fitsPattern(text, pattern) {
  const parts = pattern.match(/\[!?[^\]]+\]|./gs) ?? [];
  const source = parts.map((part) => {
    if (part.length > 1) return part.replace(/[\\^]/g, "\\$&").replace(/^\[!/, "[^");
    return { "*": ".*", "?": "." }[part] ?? part.replace(/\W/, "\\$&");
  });
  try {
    return text === pattern || new RegExp(`^${source.join("")}$`, "s").test(text);
  } catch {  // a range such as [z-a]
    return false;
  }
}

function isLike(value, wanted) {
  const [number, wantedNumber] = [numberIn(value), numberIn(wanted)];
  if (number !== null && wantedNumber !== null) return number === wantedNumber;
  if (typeof value === "string" || typeof value === "number") return fitsPattern(`${value}`, wanted);
  return fitsPattern(`${value ?? "none"}`, wanted.toLowerCase().replace("null", "none"));
}

/** Gives a test for a run. It throws an error that says what is wrong with a condition. */
function conditionOf(word, runs) {
  const [, key, relation, wanted] = word.match(/^(.+?)(<=|>=|!=|==|=|<|>)(.*)$/s) ?? [];
  if (!key) {
    const wordsOf = (run) => ["name", "id", "status", "group", "tags", "note"].map((name) => run.columns[name] ?? "");
    return (run) => [...wordsOf(run), ...run.settings.values()].some((each) => `${each}`.toLowerCase().includes(word.toLowerCase()));
  }
  const isOfTags = key === "tag" || key === "tags";
  if (runs.length && !isOfTags && runs.every((run) => valueOf(run, key) === undefined)) {
    const limit = runs.some((run) => run.lacksMetrics) ? " Only eventbus runs can filter by metrics that come by the hundred." : "";
    throw new Error(`No run has a setting, metric or column named ${key}.${limit}`);
  }
  if (ORDERINGS.has(relation)) {
    if (numberIn(wanted) === null) throw new Error(`${relation} needs a number after it.`);
    return (run) => numberIn(valueOf(run, key)) !== null && ORDERINGS.get(relation)(numberIn(valueOf(run, key)), numberIn(wanted));
  }
  if (/^[<>=]|,\s*[\w./-]+\s*(!=|[<>=])/.test(wanted)) throw new Error(`${word} has a second =, < or >. Put a space between conditions.`);
  const choices = [wanted, ...wanted.split(",").map((each) => each.trim())];
  const valuesOf = (run) => {
    if (key === "id") return [run.columns.id, run.shortId];
    return [valueOf(run, key), ...(isOfTags && !run.settings.has(key) ? run.tags : [])];
  };
  return (run) => valuesOf(run).some((value) => choices.some((each) => isLike(value, each))) !== (relation === "!=");
}

/** Conditions are separated by spaces, and quotes keep a space in one. */
function filtered(runs, text) {
  const words = (text.match(/("[^"]*"|'[^']*'|<=|>=|!=|==|[=<>,]|[^\s=<>,!"']+|\s+|.)/gs) ?? [])
    .filter((part, at, parts) => part.trim() || ![parts[at - 1], parts[at + 1]].some((next) => /^([<>!=]?=|[<>,])$/.test(next)))
    .map((part) => (part.trim() ? part.replace(/^(["'])(.*)\1$/s, "$2") : "\0"))
    .join("").split("\0").filter(Boolean);
  const tests = words.map((word) => conditionOf(word, runs));
  return runs.filter((run) => tests.every((test) => test(run)));
}
