// Images, matrices, samples and histograms, each with a slider over the steps that have one.

const GALLERIES_AT_A_TIME = 12;

/** `first` is the earliest, which stays in view for comparison. */
function histogramChart(shown, first) {
  const binWidth = ({ low, high, counts }) => (high - low) / counts.length, last = shown.at(-1);
  const outline = (each, opacity) => {
    const { low, high, counts, step } = each, edge = (bin) => low + ((high - low) * bin) / counts.length;
    // In counts for a bin as wide as the shown one's, so that a narrower distribution is taller.
    const factor = binWidth(last) && low < high ? binWidth(last) / binWidth(each) : 1;
    const tell = (point) => [countText(counts[point >> 1], "value"), `from ${rounded(edge(point >> 1), 4)} to ${rounded(edge((point >> 1) + 1), 4)}`, `step ${step}`];
    return {
      kind: "line", name: `step ${step}`, colour: COLOURS[0], opacity, tell,
      x: counts.flatMap((_, bin) => [edge(bin), edge(bin + 1)]), y: counts.flatMap((count) => [count * factor, count * factor]),
    };
  };
  if (!last) return { series: [], xTitle: "value", note: "it has no finite values" };
  // One that is much narrower would be so tall that it pressed the shown one flat.
  const earlier = first && first.step !== last.step && binWidth(last) < 5 * binWidth(first) ? [outline(first, 0.3)] : [], lines = shown.map((each) => outline(each, 1)), { x, y } = lines.at(-1);
  const notes = [last.nonfinite && `${last.nonfinite.toLocaleString("en")} NaN or infinite`, earlier.length && `the faint one is step ${first.step}`];
  return { series: [band(x, y.map(() => 0), y, COLOURS[0]), ...earlier, ...lines], xTitle: "value", note: notes.filter(Boolean).join("; ") };
}

class Gallery {
  constructor(key, { kind, name }) {
    Object.assign(this, { key, kind, name, title: kind === "sample" ? "Samples" : name });
    this.slider = element("input", { type: "range", min: 0, "aria-label": `Step of ${this.title}` });
    [this.label, this.note, this.slide] = [element("output"), element("span", { class: "faint" }), element("div", { class: "slide" })];
    const caption = element("figcaption", {}, this.title, " ", this.note), controls = element("div", { class: "slider" }, this.slider, this.label);
    this.figure = element("figure", { class: `chart gallery ${kind}` }, caption, controls, this.slide);
    this.slider.oninput = () => {
      // At its end, the slider follows the newest step.
      view.set(`step.${kind}.${name}`, this.slider.value === this.slider.max ? "" : `${this.steps[this.slider.value]}`);
      this.draw();
    };
  }

  async show({ steps }) {
    this.steps = await store.stepsWithSlides(this, steps);
    this.note.textContent = this.steps.length < steps.length ? `this file has ${this.steps.length} of its ${countText(steps.length, "step")}; eventbus serve has all` : "";
    this.slider.max = this.steps.length - 1;
    const chosen = this.steps.findIndex((step) => `${step}` === view.get(`step.${this.kind}.${this.name}`));
    this.slider.value = chosen < 0 ? this.slider.max : chosen;
    this.slider.hidden = this.steps.length < 2;
    this.draw();
  }

  draw = oneAtATime(async () => {
    const step = this.steps[this.slider.value], slide = step === undefined ? null : await store.slide(this, step);
    if (!slide) return;
    this.label.value = this.slider.ariaValueText = `step ${step.toLocaleString("en")}`;
    if (slide.histograms) {
      const [first] = (await store.slide(this, this.steps[0]))?.histograms ?? [];
      const describe = () => histogramChart(slide.histograms.map((each) => ({ ...each, step })), first && { ...first, step: this.steps[0] });
      showCharts(this.slide, new Map([[this.name, { subject: `histogram ${this.name}`, describe, hidesTitle: true }]]));
    } else if (slide.html !== this.html) {
      this.slide.innerHTML = this.html = slide.html;  // the server's template has escaped it
    }
  });
}

const galleries = {
  shown: GALLERIES_AT_A_TIME,
  made: new Map(),

  draw(key, all) {
    const before = this.made, idOf = ({ kind, name }) => JSON.stringify([key, kind, name]), wanted = all.slice(0, this.shown);
    this.made = new Map(wanted.map((each) => [idOf(each), before.get(idOf(each)) ?? new Gallery(key, each)]));
    for (const [id, gallery] of before) if (!this.made.has(id)) showCharts(gallery.slide, new Map());
    arrange(byId("galleries"), [...this.made.values()].map((gallery) => gallery.figure));
    for (const each of wanted) this.made.get(idOf(each)).show(each);
    offerMore(byId("more-galleries"), all.length - this.shown, "picture");
  },
};
