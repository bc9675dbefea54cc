// The entries of one trajectory, in order.

import { h } from "./dom.js";
import { count, moment, span } from "./format.js";
import { icon } from "./outcomes.js";
import { card, choices, empty } from "./parts.js";
import { link } from "./routes.js";
import { visible } from "./verbatim.js";

const KINDS = {
  step: ["step", "running"],
  waiting: ["waiting", "running"],
  call: ["call", "plain"],
  result: ["result", "quiet"],
  critique: ["result", "plain"],
  hidden: ["hidden", "quiet"],
  note: ["note", "quiet"],
  notice: ["warn", "warn"],
  shadow: ["warn", "warn"],
  refusal: ["bad", "warn"],
  error: ["bad", "bad"],
  pause: ["pause", "warn"],
  decision: ["person", "plain"],
  stop: ["bad", "bad"],
  answer: ["good", "good"],
};
const [START, END] = [8, 50];

const looks = (entry) => KINDS[entry.kind] ?? KINDS.note;
const isTrouble = (entry) => ["warn", "bad"].includes(looks(entry)[1]);

function item(entry) {
  const [shape, tone] = looks(entry);
  const offset = entry.seconds < 60 ? `${entry.seconds.toFixed(1)}s` : span(entry.seconds);
  const detail = entry.kind === "pause" ? visible(entry.detail) : entry.detail;
  return h(
    "li",
    { key: entry.number, class: `is-${entry.kind} ${tone}` },
    h("time", { datetime: entry.at, title: moment(entry.at) }, offset),
    h("span.node", icon(shape)),
    h("div.said", h("span.title", entry.title), entry.detail && h("span.detail", detail)),
  );
}

/** A long story is folded in the middle. The fold stays where it began, so new entries move nothing. */
function folded(entries, route, memory) {
  memory.foldEnd ??= entries.length - END;
  if (route.query.all || memory.foldEnd < 2 * START) return entries.map(item);
  const href = link(route.path, { ...route.query, all: "true" });
  const fold = h("li.fold", h("a.button", { href }, `Show the ${count(memory.foldEnd - START)} entries between`));
  return [...entries.slice(0, START).map(item), fold, ...entries.slice(memory.foldEnd).map(item)];
}

export function timeline(given, route, memory) {
  const { only, order } = route.query;
  const entries = given.map((entry, number) => ({ ...entry, number }));
  const troubles = entries.filter(isTrouble);
  const items = only ? troubles.map(item) : folded(entries, route, memory);
  const changed = (change) => link(route.path, { ...route.query, ...change });
  return card(
    "Timeline",
    [
      choices("Entries", [
        ["All", changed({ only: "" }), !only],
        [`Trouble (${count(troubles.length)})`, changed({ only: "trouble" }), Boolean(only)],
      ]),
      choices("Order", [
        ["Oldest first", changed({ order: "" }), !order],
        ["Newest first", changed({ order: "newest" }), Boolean(order)],
      ]),
    ],
    items.length > 0
      ? h("ol.timeline", order ? items.reverse() : items)
      : empty("No trouble", "It has had no notice, refusal, pause, error or stop."),
  );
}
