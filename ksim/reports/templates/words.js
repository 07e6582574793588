// Numbers as people read them, and elements whose text stays text.

const SPANS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const BYTES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** A string among the children becomes a text node, never markup. */
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(2)) if (child || child === 0) element.append(child);
  return element;
}

const link = (text, onclick) => make("button", { className: "link", onclick }, text);

const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 6 });
const number = (value) => NUMBERS.format(Math.abs(value) >= 100 ? Math.round(value) : +value.toPrecision(3));
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function duration(seconds) {
  if (seconds < 0) return `-${duration(-seconds)}`;
  if (seconds < 59.95) return `${number(seconds)}s`;
  let left = Math.round(seconds);
  let text = "";
  for (const [unit, span] of SPANS) {
    if (left >= span) text += Math.floor(left / span) + unit;
    left %= span;
  }
  return text;
}

const powerOf1024 = (bytes) => Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTES.length - 1);

function inUnit(value, unit) {
  if (value === null) return "none";
  if (unit === "seconds") return duration(value);
  if (unit === "share") return `${number(value * 100)}%`;
  if (unit === "bytes") return `${number(value / 1024 ** powerOf1024(value))} ${BYTES[powerOf1024(value)]}`;
  return number(value);
}

/** The amount that a cell such as `1h30m`, `≥ 1,200` or `3 GiB` begins with, or NaN. */
function amountIn(text) {
  const [, sign, rest] = text.replaceAll(",", "").match(/^[≥~+ ]*(-?)(.*)/s);
  const spans = rest.match(/^([\d.]+(ms|[dhms]))+(?![a-z])/);
  const seconds = { ms: 0.001, ...Object.fromEntries(SPANS) };
  const amount = spans
    ? [...spans[0].matchAll(/([\d.]+)([a-z]+)/g)].reduce((sum, [, count, unit]) => sum + count * seconds[unit], 0)
    : parseFloat(rest) * 1024 ** Math.max(BYTES.indexOf(rest.split(" ")[1]), 0);
  return sign ? -amount : amount;
}

/** The place of the last of these rising times that is not after `time`, or -1. */
function lastUpTo(times, time) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}
