// What the reader has chosen to see. It lives in the address, so it survives a reload and can be passed on.

const view = {
  choices: new URLSearchParams(location.hash.slice(1)),

  get(name) {
    return this.choices.get(name) ?? "";
  },

  list(name) {
    return this.get(name).split(".").filter(Boolean);
  },

  /** An empty value is the default, and takes no room. */
  set(name, value) {
    if (value) this.choices.set(name, value);
    else this.choices.delete(name);
    // Browsers refuse a flood of changes, such as a slider makes.
    clearTimeout(this.timer);
    if (performance.now() - this.savedAt < 100) this.timer = setTimeout(() => this.save(), 100);
    else this.save();
  },

  save() {
    history.replaceState(null, "", `${location.search}#${this.choices}`);
    this.savedAt = performance.now();
  },

  range(name) {
    const ends = this.get(name).split(",").map(Number);
    return ends.length === 2 && ends.every(Number.isFinite) && ends[0] !== ends[1] ? ends : undefined;
  },

  forgetAll(prefix) {
    for (const name of [...this.choices.keys()]) if (name.startsWith(prefix)) this.set(name, "");
  },
};

/** Leaves a select alone if nothing has changed, since that would close it under the user's hand. */
function setOptions(select, pairs, chosen) {
  const all = pairs.some(([value]) => value === chosen) ? pairs : [...pairs, [chosen, chosen.replace(/^(:|config\/)/, "")]];
  if (select.dataset.options !== JSON.stringify(all)) {
    select.dataset.options = JSON.stringify(all);
    select.replaceChildren(...all.map(([value, label]) => element("option", { value }, label)));
  }
  if (select.value !== chosen) select.value = chosen;
}
