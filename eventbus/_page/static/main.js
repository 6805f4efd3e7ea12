// Ties the controls together, and keeps a live page up to date.

const POLL_MILLISECONDS = 500, RETRY_MILLISECONDS = 2000, LONGEST_POLL_MILLISECONDS = 5000;

function drawAll() {
  table.meetNewRuns();
  table.draw();
  curves.draw();
  details.draw();
}

function showStatus(text, { isLost }) {
  const status = byId("made");
  status.classList.toggle("lost", isLost);
  if (status.textContent !== text) status.textContent = text;  // a screen reader reads out each change
}

async function keepUp() {
  let answeredAt = new Date(), pause = POLL_MILLISECONDS;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    let overview;
    const askedAt = new Date();
    try {
      overview = await ask("overview", { since: store.overview.version });
    } catch (error) {
      // A page that froze in silence would show a dead run as running.
      const reason = error.cause instanceof Response ? error.message : "The server does not answer.";
      showStatus(`Not live since ${answeredAt.toLocaleTimeString()}. ${reason}`, { isLost: true });
      pause = RETRY_MILLISECONDS;
      continue;
    }
    answeredAt = new Date();
    // With a great many runs an answer takes a while, and the server's machine is shared.
    pause = clamp(4 * (answeredAt - askedAt), POLL_MILLISECONDS, LONGEST_POLL_MILLISECONDS);
    showStatus("Live", { isLost: false });
    if (overview) store.overview = JSON.parse(overview);
    if (overview || store.hasFailed) {
      store.hasFailed = false;
      drawAll();
    }
  }
}

table.onChoice = curves.draw;
table.onDetails = (key) => {
  details.chosen = key;
  byId("details").focus({ preventScroll: true });
  details.draw().then(() => byId("details").scrollIntoView());
};
byId("run-filter").oninput = () => table.draw();
byId("grouping").onchange = () => {
  table.looks.clear();
  table.choose([], true);
};
byId("choose-all").onclick = () => table.choose(table.visibleRows().flatMap((row) => row.keys), true);
byId("choose-none").onclick = () => table.choose([...table.chosen], false);
for (const id of ["x-axis", "smoothing", "log-scale"]) byId(id).oninput = curves.draw;
byId("metric-search").oninput = () => {
  curves.shown = CHARTS_AT_A_TIME;
  curves.draw();
};
byId("more-charts").onclick = () => {
  curves.shown += CHARTS_AT_A_TIME;
  curves.draw();
};
byId("detailed-run").onchange = (event) => {
  details.chosen = event.target.value;
  details.draw();
};
matchMedia("(prefers-color-scheme: dark)").onchange = drawAll;

drawAll();
if (isLive) keepUp();
