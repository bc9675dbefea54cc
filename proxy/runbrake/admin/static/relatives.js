// The conversations within a trajectory, and the trajectories below it. A run with neither has none of these cards.

import { h } from "./dom.js";
import { count, money, plural } from "./format.js";
import { COLUMNS, card, table, trajectoryTable } from "./parts.js";

const ROLES = { main: "Main", sub_agent: "Sub-agent", side: "Side" };

const partOf = (rows, all) =>
  rows.length < all.length ? `the dearest ${count(rows.length)} of ${count(all.length)} · ` : "";

export function conversations({ conversations: all, conversation_rows: rows }) {
  if (all.length < 2) return null;
  const about = (row) => [h("span.id.muted", row.id), " ", h("strong", ROLES[row.role] ?? row.role)];
  const shown = [
    { name: "Conversation", cell: about },
    { name: "Why it belongs here", class: "grow", cell: (row) => row.why },
    COLUMNS.cost,
    COLUMNS.steps,
  ];
  return card(
    "Conversations",
    `${partOf(rows, all)}under one set of limits`,
    table(shown, rows, (row) => row.id),
  );
}

export function children({ children: all, child_rows: rows, tree }) {
  if (all.length === 0) return null;
  const { id, cost, steps } = COLUMNS;
  const outcome = { ...COLUMNS.outcome, cell: (row) => row.state && COLUMNS.outcome.cell(row) };
  return card(
    "Children",
    `${partOf(rows, all)}the whole tree: ${money(tree.cost)} in ${plural(tree.steps, "step")}`,
    trajectoryTable([id, outcome, cost, steps], rows),
  );
}
