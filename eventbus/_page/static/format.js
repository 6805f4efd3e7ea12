// How numbers and times are written. `numberText` and `durationText` agree with the terminal's.

/** A number with at most this many digits. A whole number, such as a step, keeps all of its own. */
function rounded(value, digits) {
  if (Number.isInteger(value) && Math.abs(value) < 1e12) return value.toLocaleString("en");
  const short = Number(value.toPrecision(digits));
  return Math.abs(short) < 1e-3 || Math.abs(short) >= 1e6 ? short.toExponential() : `${short}`;
}

function numberText(value) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : `${value < 0 ? "-" : ""}inf`;
  const size = Math.abs(value);
  if (size < 1e7 && (Number.isInteger(value) || size >= 999.95)) return `${Math.round(value)}`;
  if (size >= 1e-3 && size < 1e7) return value.toPrecision(4);
  return Number(value.toPrecision(4)).toExponential().replace("+", "");
}

function durationText(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 0.995 ? 2 : 1)}s`;
  const whole = Math.round(seconds), two = (count) => `${Math.floor(count)}`.padStart(2, "0");
  if (whole >= 86400) return `${Math.floor(whole / 86400)}d ${two((whole % 86400) / 3600)}h`;
  if (whole >= 3600) return `${Math.floor(whole / 3600)}h ${two((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 60)}m ${two(whole % 60)}s`;
}

/** A setting, spelt as Python does. */
function settingText(value) {
  if (value === undefined) return "-";
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "number" && value >= 1e6 && value % 1e5 === 0) return value.toExponential();
  return typeof value === "number" && !Number.isInteger(value) ? `${Number(value.toPrecision(6))}` : `${value}`;
}

function countText(count, what) {
  return `${count.toLocaleString("en")} ${what}${count === 1 ? "" : "s"}`;
}
