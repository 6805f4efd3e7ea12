// Ties the controls together, and keeps a live page up to date.

const POLL_MILLISECONDS = 500;

function drawAll() {
  table.meetNewRuns();
  table.draw();
  curves.draw();
  details.draw();
}

async function keepUp() {
  const status = byId("made");
  let answeredAt = new Date(), pause = POLL_MILLISECONDS;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, status.className ? 2000 : pause));
    if (document.hidden) continue;
    let overview;
    const askedAt = new Date();
    try {
      overview = await ask("overview", { since: store.overview.version });
    } catch {
      // A page that froze in silence would show a dead run as running.
      status.className = "lost";
      status.textContent = `Not live: the server last answered at ${answeredAt.toLocaleTimeString()}.`;
      continue;
    }
    answeredAt = new Date();
    // With a great many runs an answer takes a while, and the server's machine is shared.
    pause = Math.min(5000, Math.max(POLL_MILLISECONDS, 4 * (answeredAt - askedAt)));
    if (status.className) [status.className, status.textContent] = ["", "Live"];
    if (overview) {
      store.overview = JSON.parse(overview);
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
