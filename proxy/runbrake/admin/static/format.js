// Numbers, money and times for people. The API's amounts are exact; these are rounded.

const formats = new Map();
let currency = "USD";

export function setCurrency(code) {
  currency = code;
}

export const currencyCode = () => currency;

function formatted(value, options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en", options));
  return formats.get(key).format(value);
}

function inCurrency(value, digits) {
  return /^[A-Za-z]{3}$/.test(currency)
    ? formatted(value, { style: "currency", currency, ...digits })
    : `${formatted(value, { maximumFractionDigits: 2, ...digits })} ${currency}`;
}

export function money(amount) {
  const value = Number(amount);
  return inCurrency(value, value > 0 && value < 0.1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2 });
}

/** An amount that a person grants, or must grant, is not rounded. */
export const exactMoney = (amount) =>
  inCurrency(Number(amount), { minimumFractionDigits: 2, maximumFractionDigits: 9 });

export const pairs = (labels) => Object.entries(labels).map((pair) => pair.join("="));
export const count = (value) => formatted(value, {});
export const compact = (value) => formatted(value, { notation: "compact", maximumFractionDigits: 1 });
export const plural = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");
export const moment = (at) => new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const secondsBetween = (from, to) => (new Date(to) - new Date(from)) / 1000;

export function percent(part, whole) {
  const share = whole > 0 ? (100 * part) / whole : 0;
  return share > 0 && share < 1 ? "<1%" : `${Math.round(share)}%`;
}

export function span(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${Math.floor(whole / 60) % 60}m`;
  return `${Math.floor(whole / 86400)}d ${Math.floor(whole / 3600) % 24}h`;
}

export function ago(at) {
  const seconds = secondsBetween(at, Date.now());
  return seconds < 5 ? "just now" : `${span(seconds).split(" ")[0]} ago`;
}
