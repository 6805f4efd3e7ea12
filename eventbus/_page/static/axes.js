// Bokeh's axes, with ticks and labels that suit training curves.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 12 });
const IN_FULL = new Intl.NumberFormat("en", { maximumSignificantDigits: 12 });

function textStyle(...parts) {
  const style = Object.entries({ color: themeColour("faint"), font: "system-ui", font_size: "12px", font_style: "normal" });
  return Object.fromEntries(parts.flatMap((part) => style.map(([name, value]) => [`${part}_text_${name}`, value])));
}

/** All the ticks of an axis are written in one way, which the largest and the smallest decide. */
function tickLabel(value, _, ticks) {
  const sizes = ticks.map(Math.abs).filter(Boolean), [smallest, largest] = [Math.min(...sizes), Math.max(...sizes)];
  if (value && (smallest < 1e-4 || largest >= 1e15)) return Number(value.toPrecision(12)).toExponential();
  return (largest >= 1e4 && ticks.every((tick) => Math.abs(tick - Number(tick.toPrecision(3))) < largest * 1e-9) ? COMPACT : IN_FULL).format(value || 0);
}

/** Bokeh's own way to supply labels compiles a script, which the page's policy forbids. */
function formatter(label) {
  const made = new Bokeh.BasicTickFormatter();
  made.doFormat = (ticks) => ticks.map(label);
  return made;
}

/** Over less than two decades Bokeh spaces ticks evenly by value, and leaves a log axis's lower half bare. */
function logTicker() {
  const made = new Bokeh.LogTicker(), usual = made.get_ticks_no_defaults.bind(made);
  made.get_ticks_no_defaults = (low, high, ...rest) => {
    const first = Math.floor(Math.log10(low)), decades = Math.log10(high / low);
    if (!(decades > 0.6 && decades < 3)) return usual(low, high, ...rest);
    const digits = decades < 1.5 ? [1, 2, 3, 5, 7] : [1, 2, 5];
    const ticks = [0, 1, 2, 3].flatMap((power) => digits.map((digit) => digit * 10 ** (first + power)));
    return { major: ticks.filter((tick) => tick >= low && tick <= high), minor: [] };
  };
  return made;
}

function newAxis({ isLog }) {
  const look = {
    formatter: formatter(tickLabel), major_label_policy: new Bokeh.NoOverlap(), ...textStyle("major_label", "axis_label"),
    axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null, major_tick_out: 0, axis_label_standoff: 2,
  };
  return isLog ? new Bokeh.LogAxis({ ...look, ticker: logTicker() }) : new Bokeh.LinearAxis(look);
}
