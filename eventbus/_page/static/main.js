// Ties the controls to the view, and keeps a live page up to date.

const POLL_MILLISECONDS = 500, RETRY_MILLISECONDS = 2000, LONGEST_POLL_MILLISECONDS = 5000, PATIENCE_MILLISECONDS = 5000;
/** Each control's name in the address. */
const CONTROLS = {
  "run-filter": "filter", grouping: "group", monitor: "monitor", mode: "mode", plotted: "plotted",
  "metric-search": "search", "x-axis": "x", smoothing: "smoothing", "log-scale": "log", superseded: "superseded", "detailed-run": "run",
};
const RERANKING = ["filter", "group", "monitor", "mode"];

function drawAll(options) {
  table.draw(options);
  drawScatter();
  curves.draw();
  return details.draw();
}

/** The selects get their values with their options. */
function showView() {
  for (const [id, name] of Object.entries(CONTROLS)) {
    const control = byId(id);
    if (control.type === "checkbox") control.checked = Boolean(view.get(name));
    else if (control.tagName === "INPUT") control.value = view.get(name) || control.defaultValue;
  }
  table.leaders = null;
  table.looks.clear();
  drawAll();
}

function change(name, value) {
  view.set(name, value);
  if (RERANKING.includes(name)) {
    table.leaders = details.shownKey = null;
    if (name === "group") {
      table.looks.clear();
      view.set("looks", "");
    }
  }
  if (name === "search") curves.shown = CHARTS_AT_A_TIME;
  if (name === "log" || name === "x") view.forgetAll("height.");
  return drawAll();
}

function showStatus(text, { isLost }) {
  const status = byId("made");
  status.classList.toggle("lost", isLost);
  if (status.textContent !== text) status.textContent = text;  // a screen reader reads out each change
}

async function keepUp() {
  let answeredAt = new Date(), pause = POLL_MILLISECONDS;
  // A page that froze in silence would show a dead run as running.
  const showLoss = (reason = "The server does not answer.") => showStatus(`Not live since ${answeredAt.toLocaleTimeString()}. ${reason}`, { isLost: true });
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    let changes;
    const askedAt = new Date(), patience = setTimeout(showLoss, PATIENCE_MILLISECONDS);
    try {
      changes = await ask("overview", { since: store.overview.serial }, AbortSignal.timeout(12 * PATIENCE_MILLISECONDS));
    } catch (error) {
      showLoss(error.cause instanceof Response ? error.message : undefined);
      pause = RETRY_MILLISECONDS;
      continue;
    } finally {
      clearTimeout(patience);
    }
    answeredAt = new Date();
    // With a great many runs an answer takes a while, and the server's machine is shared.
    pause = clamp(4 * (answeredAt - askedAt), POLL_MILLISECONDS, LONGEST_POLL_MILLISECONDS);
    showStatus("Live", { isLost: false });
    if (changes) store.take(JSON.parse(changes));
    if (changes || store.hasFailed || (table.isOutOfOrder && !table.isBeingRead)) {
      store.hasFailed = false;
      drawAll({ keepsOrder: table.isBeingRead });
    }
  }
}

function showMore(part, count, draw) {
  return () => {
    part.shown += count;
    draw();
  };
}

for (const [id, name] of Object.entries(CONTROLS)) {
  const control = byId(id);
  control.oninput = () => {
    if (control.type === "checkbox") change(name, control.checked ? "1" : "");
    else change(name, control.value === control.defaultValue ? "" : control.value);
  };
}
table.onChoice = () => drawAll({ keepsOrder: true });
table.onDetails = (key) => {
  byId("details").focus({ preventScroll: true });
  change("run", key).then(() => byId("details").scrollIntoView());
};
byId("choose-all").onclick = () => table.choose(table.runs, true);
byId("choose-none").onclick = () => table.chooseNone();
byId("more-columns").onclick = showMore(table, COLUMNS_AT_A_TIME, drawAll);
byId("more-charts").onclick = showMore(curves, CHARTS_AT_A_TIME, curves.draw);
byId("more-galleries").onclick = showMore(galleries, GALLERIES_AT_A_TIME, details.draw);
byId("output").ontoggle = byId("code").ontoggle = details.draw;
byId("about").onclick = ({ target }) => {
  const { parentKey } = store.runs.get(details.shownKey) ?? {};
  if (target.dataset.action === "parent" && store.runs.has(parentKey)) table.onDetails(parentKey);
  if (target.dataset.action === "more") {
    details.listed *= 5;
    details.draw();
  }
};
// The address's fragment holds the view, so a link to a section must not replace it.
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    event.preventDefault();
    byId(link.hash.slice(1)).focus({ preventScroll: true });
    byId(link.hash.slice(1)).scrollIntoView();
  };
}
onhashchange = () => {
  view.choices = new URLSearchParams(location.hash.slice(1));
  showView();
};
matchMedia("(prefers-color-scheme: dark)").onchange = () => drawAll();

store.take(embedded("overview"));
showView();
if (isLive) keepUp();
