// The table of runs. The rows that are ticked are the lines on the charts.

const DRAWN_AT_FIRST = 20, COLUMNS_AT_A_TIME = 30, LONGEST_CELL = 48;

const table = {
  columns: [],
  /** From the best. */
  rows: [],
  runs: [],
  settings: [],
  /** The keys of the runs that are drawn unasked. It is made anew with each other filter or ranking. */
  leaders: null,
  seen: new Set(),
  /** Each chosen row keeps its look for as long as it is chosen. */
  looks: new Map(),
  elements: new Map(),
  order: [],
  shown: COLUMNS_AT_A_TIME,
  onChoice: () => {},
  onDetails: (key) => {},

  isChosen(row) {
    return row.runs.some(({ key }) => this.ticked.has(key) || (this.leaders.has(key) && !this.unticked.has(key) && !this.unticked.has("all")));
  },

  /** What to draw: each chosen row, with its look. */
  lines() {
    return this.rows.filter((row) => this.looks.has(row.id)).map((row) => {
      const look = this.looks.get(row.id), dash = DASHES[Math.floor(look / COLOURS.length) % DASHES.length];
      return { row, label: row.label, colour: COLOURS[look % COLOURS.length], dash };
    });
  },

  compute() {
    const all = [...store.runs.values()];
    for (const run of all) run.score = scoreOf(run, view.get("monitor"), view.get("mode"));
    this.problem = "";
    try {
      this.runs = filtered(all, view.get("filter"));
    } catch (error) {
      [this.runs, this.problem] = [[], error.message];
    }
    const ranking = ranked(this.runs);
    this.settings = differing(ranking.runs);
    Object.assign(this, view.get("group") ? familyTable(ranking, this.settings, view.get("group")) : runTable(ranking, this.settings));
    this.meetNewRuns(all);
    this.assignLooks();
  },

  meetNewRuns(all) {
    const isFirst = !this.leaders, most = DRAWN_AT_FIRST * (isFirst && !view.get("group") ? 1 : 2);
    [this.ticked, this.unticked] = [new Set(view.list("ticked")), new Set(view.list("unticked"))];
    this.leaders ??= new Set();
    for (const row of this.rows.filter(({ runs }) => isFirst || runs.every((run) => !this.seen.has(run.key)))) {
      if (this.leaders.size < most) row.runs.forEach((run) => this.leaders.add(run.key));
    }
    this.seen = new Set(all.map((run) => run.key));
  },

  /** They are in the address once they no longer follow from the ranking, so that a link shows the same colours. */
  assignLooks() {
    const rows = this.rows.filter((row) => this.isChosen(row)), keyOf = (row) => row.runs.map((run) => run.key).sort()[0];
    const stored = new Map(view.list("looks").map((pair) => pair.split("-")).filter(([, look]) => /^\d+$/.test(look)));
    const known = rows.map((row) => [row.id, this.looks.get(row.id) ?? Number(stored.get(keyOf(row)))]);
    this.looks = new Map(known.filter(([, look]) => !Number.isNaN(look)));
    const taken = new Set(this.looks.values());
    let look = 0;
    for (const { id } of rows) {
      while (taken.has(look)) look++;
      if (!this.looks.has(id)) this.looks.set(id, look++);
    }
    const followsRanking = rows.every((row, at) => this.looks.get(row.id) === at);
    const text = followsRanking ? "" : rows.map((row) => `${keyOf(row)}-${this.looks.get(row.id)}`).join(".");
    if (text !== view.get("looks")) view.set("looks", text);
  },

  choose(runs, isChosen) {
    for (const { key } of runs) {
      (isChosen ? this.ticked : this.unticked).add(key);
      (isChosen ? this.unticked : this.ticked).delete(key);
    }
    view.set("ticked", [...this.ticked].join("."));
    view.set("unticked", this.unticked.has("all") ? "all" : [...this.unticked].join("."));
    this.onChoice();
  },

  chooseNone() {
    [this.ticked, this.unticked] = [new Set(), new Set(["all"])];
    this.choose([], false);
  },

  sortedRows() {
    const isDescending = view.get("sort").startsWith("-");
    const column = this.columns.find(({ key }) => key === view.get("sort").replace(/^-/, ""));
    if (!column) return this.rows;
    const values = new Map(this.rows.map((row) => [row, column.cell(row)[1]]));
    const isLacking = (row) => values.get(row) === null || (column.isNumeric && numberIn(values.get(row)) === null);
    const compare = (a, b) => (column.isNumeric ? asNumber(a) - asNumber(b) : `${a}`.localeCompare(b, undefined, { numeric: true }));
    const known = this.rows.filter((row) => !isLacking(row));
    return [...known.sort((a, b) => compare(values.get(a), values.get(b)) * (isDescending ? -1 : 1)), ...this.rows.filter(isLacking)];
  },

  get isBeingRead() {
    return byId("run-table").matches(":hover") || Boolean(byId("run-table").querySelector(":focus-visible"));
  },

  /** With `keepsOrder` the rows stay where they are, and new ones go to the end. */
  draw({ keepsOrder = false } = {}) {
    this.compute();
    const sorted = this.sortedRows(), places = new Map(this.order.map((id, at) => [id, at]));
    const rows = keepsOrder ? sortedBy(sorted, (row) => [places.get(row.id) ?? Infinity]) : sorted;
    this.order = rows.map((row) => row.id);
    this.isOutOfOrder = rows.some((row, at) => row !== sorted[at]);
    const lines = new Map(this.lines().map((line) => [line.row, line])), columns = this.columns.slice(0, this.shown);
    this.drawHeadings(columns);
    arrange(byId("run-table").tBodies[0], rows.map((row) => this.drawRow(row, columns, lines.get(row))));
    byId("legend").replaceChildren(...[...lines.values()].map((line) => element("li", {}, swatch(line), line.label)));
    this.drawControls();
  },

  drawControls() {
    const all = [...store.runs.values()], settings = this.settings.map((name) => [`config/${name}`, name]);
    const labels = all.some((run) => run.columns.group) ? [["group", "by group label"]] : [];
    setOptions(byId("grouping"), [["", "nothing"], ["seeds", "seeds"], ...labels, ...settings], view.get("group"));
    setOptions(byId("plotted"), [["", "nothing"], ...settings], view.get("plotted"));
    const metrics = new Set(this.runs.flatMap((run) => [...run.metrics.keys()]));
    setOptions(byId("monitor"), [["", "each run's own"], ...[...metrics].map((name) => [name, name])], view.get("monitor"));
    setOptions(byId("mode"), [["", "as it says"], ["min", "lowest"], ["max", "highest"]], view.get("mode"));
    const drawn = this.lines().flatMap((line) => line.row.drawn).length;
    const hidden = all.length > this.runs.length ? `; the filter hides ${all.length - this.runs.length}` : "";
    byId("run-count").textContent = all.length ? `${drawn} of ${countText(this.runs.length, "run")} drawn${hidden}` : "There are no runs yet.";
    byId("filter-problem").textContent = this.problem;
    offerMore(byId("more-columns"), this.columns.length - this.shown, "column");
    const undecided = this.runs.find((run) => run.score && !run.score.mode && run.score.grade > LAST_OF_TRAINING);
    byId("table-note").textContent = undecided ? `There is no best until you choose which ${undecided.score.metric} is better.` : "";
  },

  drawHeadings(columns) {
    const head = byId("run-table").tHead, sort = view.get("sort");
    if (head.dataset.columns !== JSON.stringify(columns)) {
      head.dataset.columns = JSON.stringify(columns);
      const cells = columns.map(({ key, heading, isNumeric }) => {
        const button = element("button", {}, heading);
        button.onclick = () => {
          view.set("sort", new Map([[key, `-${key}`], [`-${key}`, ""]]).get(view.get("sort")) ?? key);
          this.draw();
        };
        return element("th", { scope: "col", class: isNumeric ? "numeric" : "", "data-key": key }, button);
      });
      head.replaceChildren(element("tr", {}, element("th", { scope: "col" }, "show"), ...cells));
    }
    for (const cell of head.querySelectorAll("th[data-key]")) {
      cell.ariaSort = new Map([[cell.dataset.key, "ascending"], [`-${cell.dataset.key}`, "descending"]]).get(sort) ?? "none";
    }
  },

  drawRow(row, columns, line) {
    if (!this.elements.has(row.id)) {
      const label = element("label", {}, element("input", { type: "checkbox" }), swatch(null));
      this.elements.set(row.id, element("tr", {}, element("td", {}, label), element("td", {}, element("button"))));
    }
    const made = this.elements.get(row.id), box = made.querySelector("input"), name = made.querySelector("button");
    const cells = columns.map((column) => column.cell(row));
    const content = JSON.stringify([cells, row.isWinner, line?.colour, line?.dash, byId("run-table").tHead.dataset.columns]);
    box.checked = Boolean(line);
    box.onchange = () => this.choose(row.runs, box.checked);
    name.onclick = () => this.onDetails(row.runs[0].key);
    if (made.content === content) return made;
    made.content = content;
    made.className = row.isWinner ? "winner" : "";
    box.ariaLabel = `Show ${row.label}`;
    box.nextElementSibling.replaceWith(swatch(line));
    [name.textContent, name.title] = [clipped(cells[0][0]), cells[0][1]];
    name.nextElementSibling?.remove();
    if (row.isWinner) name.after(element("span", {}, " ★", element("span", { class: "wide" }, " best")));
    while (made.cells.length > 2) made.deleteCell(-1);
    made.append(...columns.slice(1).map(({ key, isNumeric }, before) => {
      const [text, value] = cells[before + 1], style = key === "status" && !row.statuses ? `status ${text.split(" ").at(-1)}` : "";
      return element("td", { class: isNumeric ? "numeric" : style, title: value ?? "", "data-key": key }, key === "status" ? text : clipped(text));
    }));
    return made;
  },
};

/** Paths and names of models differ at their ends. */
function clipped(text) {
  return text.length > LONGEST_CELL ? `${text.slice(0, LONGEST_CELL / 2 - 1)}…${text.slice(-LONGEST_CELL / 2)}` : text;
}

function swatch(line) {
  const space = "http://www.w3.org/2000/svg";
  const picture = document.createElementNS(space, "svg"), stroke = document.createElementNS(space, "path");
  picture.setAttribute("class", "swatch");
  picture.ariaHidden = "true";
  if (line) {
    const attributes = { d: "M0 5H28", stroke: line.colour, "stroke-width": 3, "stroke-dasharray": line.dash.join(" ") };
    for (const [name, value] of Object.entries(attributes)) stroke.setAttribute(name, value);
    picture.append(stroke);
  }
  return picture;
}
