// Shared budgets, and the ledger by team or by anything else.

import { act, actionButton } from "../acting.js";
import { get } from "../api.js";
import { barTicks, columns } from "../charts.js";
import { ask, subject } from "../dialog.js";
import { h } from "../dom.js";
import { filters, select, text } from "../filters.js";
import { compact, count, moment, money, pairs, percent, secondsBetween, span } from "../format.js";
import { amountField } from "../grants.js";
import { badge } from "../outcomes.js";
import { card, choices, empty, field, heading, meter, standing, table } from "../parts.js";
import { link } from "../routes.js";

export const REFRESH_MS = 15_000;
const DAY_MS = 86_400_000;
const MOST_ROWS = 100;
const MOST_GRANTS = 3;
const PERIODS = [
  ["", "This month"],
  ["today", "Today"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["previous", "Last month"],
];
const GROUPS = ["team", "policy", "model", "tool"];

const day = (at) => new Date(at).toISOString().slice(0, 10);

/** The ledger's days are in UTC. */
function days(period) {
  const now = Date.now();
  const back = new Map([
    ["today", 0],
    ["7d", 6],
    ["30d", 29],
  ]).get(period);
  if (back != null) return { from: day(now - back * DAY_MS), to: day(now) };
  return { to: day(period === "previous" ? new Date(now).setUTCDate(0) : now) };
}

export const title = () => "Spend";

export async function load({ query }) {
  const by = query.label ? `label.${query.label}` : query.by || "team";
  const [{ budgets }, grouped, daily] = await Promise.all([
    get("budgets"),
    get("spend", { by, ...days(query.period) }),
    get("spend", { by: "day", ...days(query.period) }),
  ]);
  return { budgets, grouped, daily };
}

export const head = ({ route }) =>
  heading(
    "Spend",
    "Shared budgets, and where the money went. Days are in UTC.",
    filters(route, select(route, "period", "Period", PERIODS), text(route, "label", "Group by another label", "env")),
  );

function askToGrant(each, whose) {
  const props = { name: "amount", required: true };
  const inCalls = each.unit === "calls";
  const path = `budgets/${encodeURIComponent(each.name)}/grant`;
  ask({
    title: "Grant more to this budget",
    content: [
      subject(each.name, whose),
      h("p.muted", "This adds to its limit for the present period only."),
      inCalls ? field("More calls", { ...props, inputmode: "numeric" }) : amountField("cost", props),
    ],
    confirm: "Grant",
    send: ({ amount }, options) => act(path, { by: each.by, [inCalls ? "calls" : "cost"]: amount }, options),
    done: `Granted more to ${each.name}`,
  });
}

function grants(each, amount) {
  const line = (grant) =>
    h(
      "li.sub",
      { title: moment(grant.at) },
      `${grant.actor || "Someone"} granted ${amount(grant.amount)}`,
      grant.note && `: ${grant.note}`,
    );
  return each.grants.length > 0 && h("ul.grants", each.grants.slice(-MOST_GRANTS).map(line));
}

function budget(each) {
  const [tone, word] = standing(each);
  const whose =
    pairs(each.by)
      .map((pair) => pair.replace(/^label\./, ""))
      .join(", ") || "shared by all";
  const grant = { "aria-label": `Grant more to ${each.name}, ${whose}`, onclick: () => askToGrant(each, whose) };
  const inCalls = each.unit === "calls";
  const amount = inCalls ? (text) => count(Number(text)) : money;
  const limit = `${amount(each.limit)}${inCalls ? " calls" : ""} ${each.sliding ? "in any" : "per"} ${each.per}`;
  const since = each.counted_since ? moment(each.counted_since) : "an unknown time";
  const facts = [
    each.tool.join(", "),
    `${amount(each.remaining)} left`,
    Number(each.held) > 0 && `${amount(each.held)} held`,
    Number(each.granted) > 0 && `${amount(each.granted)} of the limit was granted`,
    !each.sliding && `resets in ${span(secondsBetween(Date.now(), each.ends))}`,
    each.counted_since !== each.starts && `counted since ${since}`,
    each.mode === "shadow" && "shadow mode",
  ];
  return h(
    "li.budget",
    { key: JSON.stringify([each.name, each.by]) },
    h("div.line", h("div", h("strong", each.name), h("div.sub", whose)), badge(tone, word)),
    h("div.amount", h("span.value", amount(each.used)), h("span.muted", ` of ${limit}`)),
    meter(each.used, each.limit, `tall ${tone}`),
    h("div.sub", { title: moment(each.ends) }, facts.filter(Boolean).join(" · ")),
    grants(each, amount),
    actionButton("button", grant, "Grant more"),
  );
}

function budgets(all) {
  const fullest = [...all].sort((a, b) => b.used / b.limit - a.used / a.limit).slice(0, MOST_ROWS);
  return card(
    "Budgets",
    all.length > MOST_ROWS && `The ${MOST_ROWS} fullest of ${count(all.length)}`,
    all.length > 0
      ? h("ul.budgets", fullest.map(budget))
      : empty(
          "No budget is in use",
          "One under ",
          h("code", "budgets:"),
          " in the config appears here once it is spent from.",
        ),
  );
}

function groups({ by, rows, total, users }, route) {
  const name = by.join(", ").replace(/^label\./, "");
  const valueOf = (row) => Object.values(row.by).filter(Boolean).join(", ");
  function group(row) {
    const value = valueOf(row);
    if (!value) return h("span.muted", `no ${name}`);
    if (by.length > 1 || ["model", "tool", "day", "tenant"].includes(by[0])) return value;
    // The list of trajectories has no filter by end user.
    if (users && by[0] === "user") return value;
    const filter = by[0] === "policy" ? { policy: value } : { label: `${name}=${value}` };
    return h("a", { href: link("trajectories", { ...filter, sort: "cost" }) }, value);
  }
  const cost = (row) => [
    money(row.cost),
    Number(row.estimated) > 0 && h("div.sub", `${money(row.estimated)} estimated`),
  ];
  const shown = [
    { name, class: "label", cell: group },
    { name: "Distribution", class: "grow wide", cell: (row) => meter(row.cost, rows[0].cost, "tall running") },
    { name: "Cost", class: "number", cell: cost },
    { name: "Share", class: "number", cell: (row) => percent(row.cost, total.cost) },
    { name: "Calls", class: "number", cell: (row) => count(row.calls) },
    { name: "Tokens", class: "number wide", cell: ({ tokens }) => compact(tokens.input + tokens.output) },
  ];
  const choice = (each) => [each, link(route.path, { ...route.query, label: "", by: each }), each === by[0]];
  return card(
    "Where it went",
    choices("Group by", (users ? [...GROUPS, "user"] : GROUPS).map(choice)),
    rows.length > 0
      ? table(shown, rows.slice(0, MOST_ROWS), valueOf)
      : empty("Nothing was spent", "Try a longer period."),
    rows.length > MOST_ROWS && h("p.footnote", `The ${MOST_ROWS} dearest of ${count(rows.length)}.`),
  );
}

function byDay({ from, to, rows, total }) {
  const costs = new Map(rows.map((row) => [row.by.day, Number(row.cost)]));
  const length = secondsBetween(from, to) / 86400 + 1;
  const names = Array.from({ length }, (_, at) => day(Date.parse(from) + at * DAY_MS));
  const short = (name) => new Date(name).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });
  const chart = columns({
    summary: `Spend by day, from ${from} to ${to}`,
    headings: ["Day", "Cost"],
    bars: names.map((name) => ({ name, value: costs.get(name) ?? 0 })),
    shown: money,
    ticks: barTicks(names.map(short)),
  });
  return rows.length > 0 && card("By day", `${money(total.cost)} in all`, chart);
}

export const body = ({ data, route }) => [budgets(data.budgets), groups(data.grouped, route), byDay(data.daily)];
