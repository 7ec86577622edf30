// What a revert of the chosen transactions or span would do, and the commands that mend both sides.

import { command } from "./shell.js";
import { resolved, spanOf } from "./span.js";
import { keyLink } from "./versions.js";
import {
  cells,
  el,
  empty,
  facts,
  figures,
  form,
  grid,
  grouped,
  input,
  joined,
  link,
  moment,
  notes,
  notice,
  value,
  when,
} from "./view.js";

const MOST_ROWS = 100;
/** The note by which a plan says that nothing is left to do. */
const DONE = "all of that has been reverted already";
const FIGURES = ["changes_reverted", "rows_hit", "versions_dropped", "rows_changed_afterwards"];
const OTHER_COUNTS = ["versions_added", "versions_amended", "rows_reopened", "rows_closed"];

function ofTransactions({ choices: { transaction }, readService }) {
  return {
    title: el("p.subject", joined(transaction.map((id) => el("code", id)))),
    flags: transaction.map((id) => ["transaction", id]),
    plan: () => readService("revert-plan", { transaction, limit: MOST_ROWS }),
  };
}

async function ofSpan(context) {
  const {
    table,
    choices: { column, where },
    read,
  } = context;
  const { from, to } = await resolved(context);
  if (!from || !to) throw new Error("To revert a span, give both of its ends.");
  const what = column.length ? ["Every change to ", joined(column.map((it) => el("code", it)))] : "Every change";
  const narrowing = [...column.map((it) => ["column", it]), ...(where ? [["where", where]] : [])];
  return {
    title: el("p.subject", what, " from ", moment(table, from), " to ", moment(table, to), ", good ones too."),
    flags: [["table", table.table], ["from", from], ["to", to], ...narrowing],
    plan: () => read("revert-plan", { from, to, column, where, limit: MOST_ROWS }),
  };
}

function effect(plan, isOnly) {
  const name = (text) => text[0].toUpperCase() + text.slice(1).replace("_", " ");
  const others = OTHER_COUNTS.map((it) => [name(it), plan[it] !== "0" && grouped(plan[it])]);
  return [!isOnly && el("h3", el("bdi", plan.table)), figures(plan, FIGURES), facts(others)];
}

function toLookAt(table, rows, isCut) {
  const key = (row) =>
    row.table === table.table ? keyLink(table, row.key) : [el("bdi", row.table), " ", value(row.key)];
  const why = (row) => joined([row.changed_afterwards, row.note].filter(Boolean).map(value));
  const lines = rows.map((row) => cells(key(row), why(row), row.at && when(table, row.at), row.by && value(row.by)));
  const summary = el("summary", `${isCut ? "Some rows" : "Rows"} to look at, as not all of their values go back`);
  return el("details", summary, grid("rows", "Rows to look at", ["Key", "Changed afterwards", "At", "By"], lines));
}

export const revert = {
  depends: (choices, table) => [
    choices.transaction,
    choices.revert && [spanOf(table, choices), choices.column, choices.where],
  ],
  answers: ({ transaction, revert }) => [transaction.length > 0, revert],

  head(_, { transaction, revert, column, where }) {
    const inputs = [input("column", "Only these columns", column.join(", ")), input("where", "Only rows where", where)];
    const narrow = ([names, rows]) => ({
      column: names
        .split(",")
        .map((it) => it.trim())
        .filter(Boolean),
      where: rows.trim() || null,
    });
    const clear = link("a", { transaction: null, revert: null, column: null, where: null }, "Clear");
    return [
      el("h2", "Revert plan"),
      (transaction.length > 0 || revert) && clear,
      revert && !transaction.length && form(inputs, "Plan", narrow),
    ];
  },

  async body(context) {
    const { table, choices, service } = context;
    if (!choices.transaction.length && !choices.revert)
      return empty("Choose a transaction to see what reverting it would do.");
    const { title, flags, plan } = choices.transaction.length ? ofTransactions(context) : await ofSpan(context);
    const answer = await plan();
    const [plans, rows] = [true, false].map((isPlan) => answer.rows.filter((row) => "rows_hit" in row === isPlan));
    const isDone = answer.notes.includes(DONE);
    const isOnly = plans.length === 1 && plans[0].table === table.table;
    return [
      title,
      isDone
        ? notice("good", "Reverted: the history is as if this had never happened.")
        : plans.map((it) => effect(it, isOnly)),
      rows.length > 0 && toLookAt(table, rows, answer.truncated),
      notes(table, { notes: answer.notes.filter((note) => note !== DONE) }),
      !isDone && [
        el("p.muted", "This page changes nothing. To mend the history, run this where the service runs:"),
        command(service, "revert", flags),
      ],
      el("p.muted", "To mend MySQL too, have the SQL written, read it, and run it there:"),
      command(service, "repair", flags, "repair.sql"),
    ];
  },
};
