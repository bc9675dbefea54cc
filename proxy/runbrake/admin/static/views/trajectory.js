// One trajectory: what it has used, what it did, and why it ended.

import { resumeButton, stopButton } from "../actions.js";
import { get, ofTrajectory } from "../api.js";
import { barTicks, columns } from "../charts.js";
import { h } from "../dom.js";
import { ago, compact, count, moment, money, secondsBetween, sentence, span } from "../format.js";
import { describe, outcomeBadge } from "../outcomes.js";
import { banner, card, empty, heading, limitMeter, limitsOf, table, tile } from "../parts.js";
import { children, conversations } from "../relatives.js";
import { link, trajectoryLink } from "../routes.js";
import { timeline } from "../timeline.js";

export const REFRESH_MS = 2000;
const MOST_BARS = 40;

export const title = (route) => route.id;
export const load = (route) => get(ofTrajectory(route.id, "timeline"));

/** Stop and Resume are one element where only one applies, so the focus stays on it. */
function buttons(data) {
  if (data.state !== "stopped") return stopButton(data, "action");
  const liftsByItself = ["shared_budget", "retry_limit"].includes(data.outcome);
  return [liftsByItself && stopButton(data), resumeButton(data, "action")];
}

export function head({ route, data }) {
  const tag = (text, filter) => h("a.tag", { href: link("trajectories", filter) }, text);
  const about = data && [
    outcomeBadge(data.outcome),
    data.policy && tag(`policy ${data.policy}`, { policy: data.policy }),
    Object.entries(data.labels).map((pair) => tag(pair.join("="), { label: pair.join("=") })),
    data.parent && h("a.tag", { href: trajectoryLink(data.parent) }, "child of ", h("span.id", data.parent)),
    h("span", `started ${moment(data.started)}`, data.identified && ` · ${data.identified}`),
  ];
  return heading(h("span.id", route.id), h("span.tags", about), data && h("div.buttons", buttons(data)));
}

function ending({ outcome, reason, shadow_outcome: shadow }) {
  const { tone, name } = describe(outcome);
  return [
    reason && banner(tone, `Why it ended: ${name.toLowerCase()}`, h("p", sentence(reason))),
    shadow && banner("warn", `Shadow mode would have stopped it: ${describe(shadow).name.toLowerCase()}`),
  ];
}

function tiles(data, limits) {
  const against = (used, limit, shown, more) =>
    limit == null ? ["no limit", more] : [`limit ${shown(limit)}`, more, limitMeter(used, limit)];
  const { input, output } = data.tokens;
  const held = Number(data.held) > 0 && ` · ${money(data.held)} held`;
  // The cost limit binds the children too, so its meter shows the whole tree.
  const ofTree = data.children.length > 0 && ` · ${money(data.tree.cost)} with its children`;
  return h(
    "div.tiles",
    tile("Cost", money(data.cost), against(data.tree.cost, limits.cost, money, [ofTree, held])),
    tile("Steps", count(data.steps), against(data.steps, limits.steps, count)),
    tile("Tokens", compact(input + output), `${compact(input)} in · ${compact(output)} out`),
    tile("Duration", span(secondsBetween(data.started, data.last)), `last active ${ago(data.last)}`),
  );
}

function tools(used) {
  const rows = Object.entries(used).map(([name, use]) => ({ name, ...use }));
  rows.sort((a, b) => b.calls + b.refused - a.calls - a.refused);
  const shown = [
    { name: "Tool", class: "grow", cell: (row) => h("span.id", row.name) },
    { name: "Calls", class: "number", cell: (row) => count(row.calls) },
    { name: "Refused", class: "number", cell: (row) => count(row.refused) },
    rows.some((row) => Number(row.cost) > 0) && { name: "Cost", class: "number", cell: (row) => money(row.cost) },
  ];
  const content = table(shown.filter(Boolean), rows, (row) => row.name);
  return card("Tools", null, rows.length > 0 ? content : empty("No calls", "It has not asked for a tool."));
}

function costs(entries) {
  const all = entries.filter((entry) => entry.cost != null);
  const latest = all.slice(-MOST_BARS);
  const chart = columns({
    summary: "The cost of each model call, in order",
    headings: ["Model call", "Cost"],
    bars: latest.map((entry) => ({ name: entry.title, value: Number(entry.cost) })),
    shown: money,
    ticks: barTicks(latest.map((entry) => count(entry.step))),
  });
  return latest.length > 1 && card("Cost by step", all.length > MOST_BARS && `the last ${MOST_BARS}`, chart);
}

export const body = ({ data, status, route, memory }) => [
  ending(data),
  tiles(data, limitsOf(status, data)),
  conversations(data),
  children(data),
  h("div.story", h("div.beside", tools(data.tools), costs(data.timeline)), timeline(data.timeline, route, memory)),
];
