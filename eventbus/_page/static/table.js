// The table of runs. The rows that are ticked are the lines on the charts.

const CHOSEN_AT_FIRST = 20;

/** It stays the same while the runs of a group change places. */
const idOf = (row) => row.keys.toSorted()[0];

const table = {
  chosen: new Set(),
  seen: new Set(),
  /** Each chosen row keeps its look for as long as it is chosen. */
  looks: new Map(),
  elements: new Map(),
  sort: null,
  onChoice: () => {},
  onDetails: (key) => {},

  get current() {
    return store.overview.tables[byId("grouping").value] ?? store.overview.tables.runs;
  },

  /** What to draw: each chosen row, with its chosen runs and its look. */
  lines() {
    return this.current.rows.filter((row) => this.looks.has(idOf(row))).map((row) => {
      const look = this.looks.get(idOf(row));
      const dash = DASHES[Math.floor(look / COLOURS.length) % DASHES.length];
      const keys = row.keys.filter((key) => this.chosen.has(key));
      return { row, label: row.label, keys, colour: COLOURS[look % COLOURS.length], dash };
    });
  },

  meetNewRuns() {
    const isFirst = this.seen.size === 0;
    for (const { keys: [key] } of store.overview.tables.runs.rows) {
      const hasRoom = this.chosen.size < CHOSEN_AT_FIRST * (isFirst ? 1 : 2);
      if (!this.seen.has(key) && hasRoom) this.chosen.add(key);
      this.seen.add(key);
    }
    const names = { runs: "nothing", seeds: "seeds", group: "by group label" };
    setOptions(byId("grouping"), Object.entries(names).filter(([name]) => name in store.overview.tables));
  },

  assignLooks() {
    const rows = this.current.rows.filter((row) => row.keys.some((key) => this.chosen.has(key)));
    const ids = new Set(rows.map(idOf));
    for (const id of this.looks.keys()) if (!ids.has(id)) this.looks.delete(id);
    const taken = new Set(this.looks.values());
    let look = 0;
    for (const id of ids) {
      while (taken.has(look)) look++;
      if (!this.looks.has(id)) this.looks.set(id, look++);
    }
  },

  visibleRows() {
    const { columns, rows } = this.current;
    const words = wordsIn("run-filter");
    const found = rows.filter((row) => {
      const pairs = columns.map((column, at) => `${column.heading}=${row.values[at]}`.toLowerCase());
      const text = [...row.texts, ...row.keys.map((key) => store.overview.runs[key].words)].join(" ").toLowerCase();
      return words.every((word) => text.includes(word) || pairs.includes(word));
    });
    const at = columns.findIndex((column) => column.heading === this.sort?.heading);
    if (at < 0) return found;
    const compare = (a, b) => (columns[at].isNumeric ? a - b : `${a}`.localeCompare(b, undefined, { numeric: true }));
    return found.sort(({ values: { [at]: a } }, { values: { [at]: b } }) =>
      a === null || b === null ? (a === null) - (b === null) : compare(a, b) * this.sort.direction);
  },

  choose(keys, isChosen) {
    for (const key of keys) isChosen ? this.chosen.add(key) : this.chosen.delete(key);
    this.draw();
    this.onChoice();
  },

  draw() {
    this.assignLooks();
    const rows = this.visibleRows();
    const lines = new Map(this.lines().map((line) => [line.row, line]));
    this.drawHeadings();
    arrange(byId("run-table").tBodies[0], rows.map((row) => this.drawRow(row, lines.get(row))));
    byId("legend").replaceChildren(...[...lines.values()].map((line) => element("li", {}, swatch(line), line.label)));
    const keys = Object.keys(store.overview.runs);
    const chosen = keys.filter((key) => this.chosen.has(key)).length;
    byId("run-count").textContent = keys.length ? `${chosen} of ${keys.length} runs chosen` : "There are no runs yet.";
  },

  drawHeadings() {
    const head = byId("run-table").tHead, { columns } = this.current;
    if (head.dataset.columns !== JSON.stringify(columns)) {
      head.dataset.columns = JSON.stringify(columns);
      const cells = columns.map(({ heading, isNumeric }) => {
        const button = element("button", {}, heading);
        button.onclick = () => {
          const direction = this.sort?.heading === heading ? this.sort.direction : 0;
          this.sort = direction < 0 ? null : { heading, direction: direction ? -1 : 1 };
          this.draw();
        };
        return element("th", { scope: "col", class: isNumeric ? "numeric" : "" }, button);
      });
      head.replaceChildren(element("tr", {}, element("th", { scope: "col" }, "show"), ...cells));
    }
    for (const cell of head.rows[0].cells) {
      const isSorted = cell.textContent === this.sort?.heading;
      cell.setAttribute("aria-sort", !isSorted ? "none" : this.sort.direction > 0 ? "ascending" : "descending");
    }
  },

  drawRow(row, line) {
    const id = idOf(row);
    if (!this.elements.has(id)) {
      const label = element("label", {}, element("input", { type: "checkbox" }), swatch(null));
      this.elements.set(id, element("tr", {}, element("td", {}, label), element("td", {}, element("button"))));
    }
    const made = this.elements.get(id), box = made.querySelector("input"), name = made.querySelector("button");
    const isWinner = row.keys.length === 1 && row.keys[0] === store.overview.winner;
    const content = JSON.stringify([row, isWinner, line, byId("run-table").tHead.dataset.columns]);
    box.checked = Boolean(line);
    if (made.dataset.content === content) return made;
    made.dataset.content = content;
    made.className = isWinner ? "winner" : "";
    box.ariaLabel = `Show ${row.label}`;
    box.onchange = () => this.choose(row.keys, box.checked);
    box.nextElementSibling.replaceWith(swatch(line));
    name.textContent = row.texts[0];
    name.title = row.values[0];
    name.onclick = () => this.onDetails(row.keys[0]);
    name.nextElementSibling?.remove();
    if (isWinner) name.after(element("span", {}, " ★ best"));
    while (made.cells.length > 2) made.deleteCell(-1);
    made.append(...this.current.columns.slice(1).map(({ heading, isNumeric }, before) => {
      const [text, value] = [row.texts[before + 1], row.values[before + 1]];
      const style = heading === "status" && row.keys.length === 1 ? `status ${store.overview.runs[id].status}` : "";
      return element("td", { class: isNumeric ? "numeric" : style, title: value ?? "" }, text);
    }));
    return made;
  },
};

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
