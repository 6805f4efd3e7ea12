// Describes heat maps: of a family of metrics over layers and steps, and of a system figure over ranks and time.

const MOST_CELLS_HIGH = 180;

/** Names without the parts that they all have, and then without their middles. */
function rowLabels(names, room) {
  const parts = names.map((name) => name.split(/(?<=[./])/));
  const shared = new Set(parts[0].filter((part) => parts.every((others) => others.includes(part))));
  return parts.map((each) => {
    const label = (each.filter((part) => !shared.has(part)).join("") || each.at(-1)).replace(/[./]$/, "");
    return label.length > room ? `${label.slice(0, room / 2)}…${label.slice(1 - room / 2)}` : label;
  });
}

/** `map` is the part of the `whole` that is in view. */
function heatMap(map, whole, zoom) {
  const { names, firsts, steps, size, cells, nonfinite } = map;
  // A column stands for the steps up to its own, also if the column before it is out of view.
  const edges = map.edges.map((edge, at) => (at || map === whole ? edge : Math.max(whole.edges[0], Math.min(edge, zoom.x[0]))));
  const [lowest, highest] = extentOf(cells) ?? [0, 0];
  // Norms differ by orders of magnitude from layer to layer.
  const scale = lowest >= 0 && highest > 0 ? LOGARITHMIC : LINEAR;
  const yRange = [names.length - 0.5, -0.5], [bottom, top] = zoom.y ?? yRange;
  const rowsInCell = Math.ceil(Math.abs(bottom - top) / MOST_CELLS_HIGH);
  const value = (row, column) => cells[row * steps.length + column];

  /** Rows that share a cell show the one furthest from 0, so that one exploding layer among thousands is seen. */
  function rowShownAt(cell, column) {
    let shown = cell * rowsInCell;
    for (let row = shown + 1; row < Math.min(names.length, (cell + 1) * rowsInCell); row++) {
      if (Number.isNaN(value(shown, column)) || Math.abs(value(row, column)) > Math.abs(value(shown, column))) shown = row;
    }
    return shown;
  }

  const height = Math.ceil(names.length / rowsInCell);
  const shadeRange = padded(extentOf(cells.map(scale.to)), 0), hasZeros = scale === LOGARITHMIC && lowest === 0;
  // A shade below the range is drawn grey, so that a dead layer does not look like a gap in the data.
  const shade = (value) => (hasZeros && value === 0 ? shadeRange[0] - 1 : scale.to(value));
  const columns = steps.map((_, column) => Array.from({ length: height }, (_, cell) => shade(value(rowShownAt(cell, column), column))));
  const stepsOf = (column) => (firsts[column] < steps[column] ? `steps ${rounded(firsts[column], 6)} to` : "step") + ` ${rounded(steps[column], 6)}`;

  function tell(step, place) {
    const column = edges.findLastIndex((edge) => edge <= step), cell = Math.floor(Math.round(place) / rowsInCell);
    if (!(column in steps && cell >= 0 && cell < height)) return null;
    const row = rowShownAt(cell, column);
    return Number.isNaN(value(row, column)) ? null : [names[row], rounded(value(row, column), 4), stepsOf(column)];
  }

  const labels = rowLabels(names, innerWidth < 700 ? 14 : 40);
  return {
    cells: { columns, edges, rowsInCell, labels, scale, tell, shadeRange },
    series: [{
      kind: "nonfinite", colour: themeColour("red"), x: nonfinite.map(([, step]) => step), y: nonfinite.map(([row]) => row),
      tell: (at) => [names[nonfinite[at][0]], nonfinite[at][2], `step ${rounded(nonfinite[at][1], 6)}`],
    }],
    xTitle: "step", xRange: padded(extentOf(whole.edges), 0), yRange,
    height: Math.min(460, 110 + 18 * names.length),
    note: `${names.length.toLocaleString()} metrics.${size > 1 ? ` A cell has the extreme of up to ${size.toLocaleString()} values.` : ""}${hasZeros ? " Grey is 0." : ""} Search for one under Curves to compare it between runs.`,
  };
}

function rankMap({ names, steps, cells, lacksAttempts }) {
  const minutes = steps.map((seconds) => seconds / 60);
  const columns = minutes.map((_, column) => names.map((_, row) => cells[row * minutes.length + column]));
  // A column stands for the time up to its own.
  const edges = [Math.max(0, minutes[0] - (minutes[1] - minutes[0] || minutes[0])), ...minutes];

  function tell(minute, place) {
    const column = edges.findLastIndex((edge) => edge <= minute), row = Math.round(place), value = columns[column]?.[row];
    return Number.isFinite(value) ? [names[row], rounded(value, 4), `minute ${rounded(minutes[column], 4)}`] : null;
  }

  // Shades start at 0, so that ranks that are alike look alike.
  const shadeRange = [0, extentOf(cells)?.[1] || 1];
  return {
    cells: { columns, edges, rowsInCell: 1, labels: names, scale: LINEAR, tell, shadeRange },
    series: [], xTitle: "minutes", xRange: [edges[0], edges.at(-1)], yRange: [names.length - 0.5, -0.5],
    height: Math.min(360, 150 + 12 * names.length),
    note: [
      names[0].startsWith("ranks") && "A row shows the worst of its ranks.",
      lacksAttempts && "Attempts with another number of ranks are left out.",
    ].filter(Boolean).join(" "),
  };
}
