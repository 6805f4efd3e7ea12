// Where the page's data comes from: the file itself, or the server. The other scripts cannot tell which.
"use strict";

const isLive = document.body.dataset.live === "true";
const token = new URLSearchParams(location.search).get("token");
const byId = (id) => document.getElementById(id);
const wordsIn = (id) => byId(id).value.toLowerCase().split(/\s+/).filter(Boolean);

/** Users' text only ever enters the page as a child here, and so stays text. */
function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** A number with at most this many digits. A whole number, such as a step, keeps all of its own. */
function rounded(value, digits) {
  if (Number.isInteger(value) && Math.abs(value) < 1e12) return value.toLocaleString("en");
  const short = Number(value.toPrecision(digits));
  return Math.abs(short) < 1e-3 || Math.abs(short) >= 1e6 ? short.toExponential() : `${short}`;
}

/** Leaves a select alone if nothing has changed, since that would close it under the user's hand. */
function setOptions(select, pairs) {
  if (select.dataset.options === JSON.stringify(pairs)) return;
  const chosen = select.value;
  select.dataset.options = JSON.stringify(pairs);
  select.replaceChildren(...pairs.map(([value, label]) => element("option", { value }, label)));
  if (pairs.some(([value]) => value === chosen)) select.value = chosen;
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
async function ask(path, query = {}) {
  const answer = await fetch(`${path}?${new URLSearchParams({ token, ...query })}`);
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
  return ["steps", "mean", "low", "high", "cells"].includes(name) && typeof value === "string" ? unpack(value) : value;
}

const store = {
  overview: embedded("overview"),
  parts: new Map(),
  /** Whether a part could not be fetched, and should be asked for again. */
  hasFailed: false,

  /** A run's "curves", "layers" or "details". It is null for one that a saved page had no room for. */
  load(part, key) {
    const name = `${part}-${key}`;
    const version = this.overview.runs[key]?.version;
    if (!this.parts.has(name) || this.parts.get(name).version !== version) {
      const text = isLive ? ask(`${part}/${key}`) : Promise.resolve(byId(name)?.textContent);
      const loaded = text.then((json) => (json ? JSON.parse(json, unpackAll) : null));
      const forget = () => {
        this.parts.delete(name);
        this.hasFailed = true;
        return null;
      };
      this.parts.set(name, { version, loaded: loaded.catch(forget) });
    }
    return this.parts.get(name).loaded;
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
