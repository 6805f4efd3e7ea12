// Where the page's data comes from: the file itself, or the server. The other scripts cannot tell which.
"use strict";

const isLive = document.body.dataset.live === "true";
const token = new URLSearchParams(location.search).get("token");
const byId = (id) => document.getElementById(id);
const MOST_PARTS_KEPT = 1500;
const NO_CURVE = { steps: [], mean: [], width: 0, spikes: [], nonfinite: [] };

/** Users' text only ever enters the page as a child here, and so stays text. */
function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** A button for what a list leaves out. */
function offerMore(button, count, what) {
  button.hidden = count <= 0;
  button.textContent = `Show more (${countText(count, what)} left)`;
}

/** Makes these the parent's children, moving as few as it can, so that the focus stays where it is. */
function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let place = parent.firstElementChild;
  for (const child of children) {
    if (child === place) place = place.nextElementSibling;
    else if (child.contains(document.activeElement)) place = child.nextElementSibling;
    else parent.insertBefore(child, place);
  }
}

function embedded(name) {
  return byId(name) && JSON.parse(byId(name).textContent);
}

/** The answer is empty if there is nothing new. */
async function ask(path, query = {}, signal = undefined) {
  const answer = await fetch(`${path}?${new URLSearchParams({ token, ...query })}`, { signal });
  if (!answer.ok) throw new Error(await answer.text(), { cause: answer });
  return answer.text();
}

function unpack(text) {
  const characters = atob(text.slice(1));
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  return Array.from(new (text[0] === "f" ? Float32Array : Float64Array)(bytes.buffer));
}

function unpackAll(name, value) {
  return ["steps", "mean", "low", "high", "counts", "cells", "firsts", "edges"].includes(name) && typeof value === "string" ? unpack(value) : value;
}

/** A heat map's row as a curve, so that a search finds any layer of a saved page. */
function curveIn({ names, steps, size, cells, nonfinite }, name) {
  const row = names.indexOf(name), mean = cells.slice(row * steps.length, (row + 1) * steps.length);
  return { ...NO_CURVE, steps, mean, isOfExtremes: size > 1, nonfinite: nonfinite.filter(([at]) => at === row).map(([, ...rest]) => rest) };
}

const between = (steps) => steps && { first: steps[0], last: steps[1] };

const store = {
  overview: { runs: {} },
  runs: new Map(),
  parts: new Map(),
  /** Whether a part could not be fetched, and should be asked for again. */
  hasFailed: false,

  /** An overview has only the runs that have changed, and only the settings in which they differ from most. */
  take(overview) {
    const runs = Object.fromEntries(overview.keys.map((key) => [key, overview.runs[key] ?? this.overview.runs[key]]));
    this.overview = { ...overview, runs };
    this.runs = new Map(overview.keys.map((key) => {
      const run = runs[key], settings = new Map([...overview.usual, ...run.settings]);
      for (const name of run.lacks) settings.delete(name);
      return [key, { ...run, key, settings, metrics: new Map(run.metrics), ownScore: run.score }];
    }));
  },

  /** A part of a run's data. It is null if it cannot be had, as when a saved page had no room for it. */
  load(part, key, query) {
    const name = `${part}-${key}${query ? JSON.stringify(query) : ""}`, version = this.runs.get(key)?.version;
    let known = this.parts.get(name);
    if (!known || known.version !== version) {
      const text = isLive ? ask(`${part}/${key}`, query) : Promise.resolve(byId(name)?.textContent);
      const forget = () => {
        this.parts.delete(name);
        this.hasFailed = true;
        return null;
      };
      known = { version, loaded: text.then((json) => (json ? JSON.parse(json, unpackAll) : null)).catch(forget) };
    }
    this.parts.delete(name);
    this.parts.set(name, known);
    if (this.parts.size > MOST_PARTS_KEPT) this.parts.delete(this.parts.keys().next().value);
    return known.loaded;
  },

  /** Which curves a run has. */
  async outline(key, { withBulk = false } = {}) {
    const found = (await this.load("curves", key)) ?? { metrics: [], bulk: [] };
    if (!withBulk) return { ...found, bulk: [] };
    return isLive ? found : { ...found, bulk: ((await this.load("layers", key)) ?? []).flatMap((map) => map.names) };
  },

  /** Only the server has finer stretches, for a range of steps. */
  async finer(whole, part, key, query, steps) {
    return (isLive && steps && whole?.width && (await this.load(part, key, { ...query, ...between(steps) }))) || whole;
  },

  async curve(key, name, steps) {
    const { metrics, bulk } = await this.outline(key, { withBulk: isLive }), about = metrics.find((each) => each.name === name);
    if (isLive) return about || bulk.includes(name) ? this.finer(await this.load("curve", key, { name }), "curve", key, { name }, steps) : null;
    const map = !about && (await this.load("layers", key))?.find((each) => each.names.includes(name));
    return map ? curveIn(map, name) : about?.curve;
  },

  async seconds(key, steps) {
    return this.finer(isLive ? await this.load("seconds", key) : (await this.outline(key)).seconds, "seconds", key, {}, steps);
  },

  async superseded(key, name, steps) {
    const { metrics, hasSuperseded } = await this.outline(key);
    if (isLive && hasSuperseded) return (await this.load("superseded", key, { name, ...between(steps) })) ?? [];
    return metrics.find((each) => each.name === name)?.superseded ?? [];
  },

  async heatMap(key, whole, steps) {
    const maps = isLive && steps && whole.size > 1 ? await this.load("layers", key, between([Math.floor(steps[0]), Math.ceil(steps[1])])) : null;
    return maps?.find((each) => each.name === whole.name) ?? whole;
  },

  async savedSlides({ key, kind, name }) {
    return ((await this.load("slides", key)) ?? []).filter((each) => each.kind === kind && each.name === name);
  },

  async stepsWithSlides(gallery, steps) {
    return isLive ? steps : (await this.savedSlides(gallery)).map((each) => each.step).sort((a, b) => a - b);
  },

  async slide(gallery, step) {
    if (isLive) return this.load("slide", gallery.key, { kind: gallery.kind, name: gallery.name, step });
    return (await this.savedSlides(gallery)).find((each) => each.step === step);
  },
};

/** Gives a function that runs `work`, never twice at once, and once more if it was called meanwhile. */
function oneAtATime(work) {
  let isRunning = false, isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work();
      }
    } finally {
      isRunning = false;
    }
  };
}
