// Everything about one run: what the server wrote of it, its heat maps and its system figures.

const LISTED_AT_FIRST = 200;

function systemFigure({ steps, mean, low, high, worst }) {
  const x = steps.map((seconds) => seconds / 60), tell = (at) => [rounded(mean[at], 4), `minute ${rounded(x[at], 4)}`];
  const line = { kind: "line", colour: COLOURS[0], x, y: mean, tell };
  const chart = { series: [band(x, low, high, COLOURS[0]), line], xTitle: "minutes", startsAtZero: true };
  if (!worst) return chart;
  const minutes = worst.steps.map((seconds) => seconds / 60);
  const whose = (at) => (worst.ranks[at] === null ? "the worst rank" : `rank ${worst.ranks[at]}`);
  chart.series.push({
    kind: "line", colour: COLOURS[1], x: minutes, y: worst.mean,
    tell: (at) => [whose(at), rounded(worst.mean[at], 4), `minute ${rounded(minutes[at], 4)}`],
  });
  return { ...chart, note: `The middle rank, and the worst: at the end, ${whose(minutes.length - 1)}.` };
}

/** Replaces a part, and keeps the item that was at the top of its list where it was. */
function replaceKeepingPlace(old, part) {
  const [before, after] = [old, part].map((each) => each.querySelector(".scroller")), topOf = (each) => each.getBoundingClientRect().top;
  const anchor = before && [...before.querySelectorAll("[data-item]")].find((each) => topOf(each) >= topOf(before));
  const [scrolled, top, hadFocus] = [before?.scrollTop, anchor && topOf(anchor) - topOf(before), before === document.activeElement];
  part.open = old.open;
  old.replaceWith(part);
  if (!before || !after) return;
  after.scrollTop = scrolled;
  const twin = anchor && [...after.querySelectorAll("[data-item]")].find((each) => each.dataset.item === anchor.dataset.item);
  if (twin) after.scrollTop += topOf(twin) - topOf(after) - top;
  if (hadFocus) after.focus({ preventScroll: true });
}

const details = {
  shownKey: null,
  listed: LISTED_AT_FIRST,

  /** Until the reader picks a run, it is the one that was best when they first looked. */
  get key() {
    if (store.runs.has(view.get("run"))) return view.get("run");
    return table.runs.some((run) => run.key === this.shownKey) ? this.shownKey : table.rows[0]?.runs[0].key;
  },

  draw: oneAtATime(async () => {
    const { key } = details, runs = [...store.runs.values()];
    const byLabel = runs.sort((a, b) => a.label.localeCompare(b.label, undefined, { numeric: true }));
    setOptions(byId("detailed-run"), byLabel.map((run) => [run.key, run.label]), key ?? "");
    const longer = details.listed > LISTED_AT_FIRST ? { most: details.listed } : undefined;
    const [about, maps] = key ? await Promise.all([store.load("details", key, longer), store.load("layers", key)]) : [];
    details.drawText(key, about, key && !(about && maps));
    const zoomedMap = async (whole, zoom) => heatMap(await store.heatMap(key, whole, zoom.x), whole, zoom);
    const charts = (parts, subject, describe) =>
      new Map((parts ?? []).map((part) => [part.name, { subject, describe: (zoom) => describe(part, zoom) }]));
    showCharts(byId("heat-maps"), charts(maps, "step", zoomedMap));
    galleries.draw(key, about?.galleries ?? []);
    showCharts(byId("system"), charts(about?.system, "system", systemFigure));
    showCharts(byId("ranks"), charts(about?.ranks, "system", rankMap));
    await Promise.all(["output", "code"].map((part) => details.drawWhenOpen(part, key)));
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
      if (!same && earlier) replaceKeepingPlace(earlier, part);
      return same ?? part;
    }));
    this.shownKey = key;
  },

  /** The output and the code, which can be large. A saved page has them only if they were asked for. */
  async drawWhenOpen(part, key) {
    const place = byId(part).querySelector(".scroller");
    byId(part).hidden = !key;
    if (!key || !byId(part).open) return;
    const found = await store.load(part, key), isAnother = place.key !== key;
    if (!found) {
      const why = store.overview.askedFor?.includes(part) ? "to keep this file small" : `unless the report is made with --with-${part}`;
      [place.textContent, place.html] = [isLive ? "It could not be fetched." : `It is left out ${why}.`, null];
    } else if (found.html !== place.html) {
      const [scrolled, isAtTheEnd] = [place.scrollTop, place.scrollHeight - place.scrollTop - place.clientHeight < 4];
      place.innerHTML = place.html = found.html;  // the server's template has escaped it
      place.scrollTop = part === "output" && (isAtTheEnd || isAnother) ? place.scrollHeight : scrolled;
    }
    place.key = key;
  },
};
