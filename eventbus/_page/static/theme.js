// The colours and dashes that tell runs apart, and the colours that follow light or dark mode.

const COLOURS = [
  "#2f7ed8", "#e8730c", "#1fa34a", "#d6336c", "#8e5bd6", "#0fa3b1", "#b08900", "#8c6d5a", "#e066d9", "#7d8590",
];
const DASHES = [[], [7, 4], [2, 3], [8, 3, 2, 3]];

function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}
