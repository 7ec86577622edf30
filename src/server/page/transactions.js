// The largest transactions in the chosen time, with their SQL and a few of their rows.

import { columnsHit, mostlyHit } from "./bursts.js";
import { NO_SPAN, resolved, spanOf } from "./span.js";
import { zoned } from "./time.js";
import { keyLink } from "./versions.js";
import {
  badge,
  cells,
  change,
  choiceForm,
  counted,
  el,
  empty,
  grid,
  grouped,
  joined,
  link,
  moment,
  notes,
  set,
  value,
  when,
} from "./view.js";

const LARGEST = 5;
const SAMPLES = 3;
const NAMED_COLUMNS = 4;

function sample(table, { op, key, before, after }) {
  const names = Object.keys({ ...before, ...after });
  const shown = (name) => (before && after ? change(before[name], after[name]) : value((after ?? before)[name]));
  const values = names.map((name) => el("span.pair", el("bdi.muted", name), " ", shown(name)));
  return cells(key !== null && keyLink(table, key), op, joined(values, " "));
}

function what(row) {
  const counts = ["insert", "update", "delete"].filter((it) => row[`${it}s`] !== "0");
  const hits = columnsHit([row]).map(([name]) => el("code", name));
  return [
    [...counts.map((it) => counted(row[`${it}s`], it)), ...Object.keys(row.other)].join(", "),
    hits.length > 0 && [" · ", joined(hits.slice(0, NAMED_COLUMNS)), hits.length > NAMED_COLUMNS && ", …"],
  ];
}

function choice(table, row, { transaction }) {
  const spanRevert = { revert: null, column: null, where: null };
  if (!row.transaction) {
    const [from, through] = [row.time, row.last].map((it) => zoned(it, table.time_zone));
    const span = { from, through, revert: "span", column: mostlyHit([row]) };
    return link("a.button", { ...NO_SPAN, ...span, transaction: null }, "Plan a revert of this second");
  }
  const others = transaction.filter((id) => id !== row.transaction);
  if (others.length < transaction.length)
    return link("a.button.chosen", { transaction: others }, "Leave out of the plan");
  const label = others.length
    ? "Add to the plan"
    : row.reverted === row.changes
      ? "Show its repair"
      : "Plan its revert";
  return link("a.button", { ...spanRevert, transaction: [...others, row.transaction] }, label);
}

function item({ table, choices }, row, isOpen) {
  const fate = row.reverted === row.changes ? "reverted" : `${grouped(row.reverted)} reverted`;
  const rows = grid(
    "rows",
    "Sample rows",
    ["Key", "Change", "Values"],
    row.samples.map((it) => sample(table, it)),
  );
  return el(
    "li.transaction",
    el(
      "div.line",
      el("p", el("b", what(row)), row.reverted !== "0" && [" ", badge("good", fate)]),
      choice(table, row, choices),
    ),
    el(
      "p.muted",
      when(table, row.time),
      " · ",
      row.transaction ?? "the producer names no transaction",
      row.thread && ` · thread ${row.thread}`,
    ),
    row.sql && set(el("pre", row.sql), { tabIndex: 0 }),
    row.samples.length > 0 &&
      set(el("details", el("summary", "Sample rows, before and after"), rows), { open: isOpen }),
  );
}

/** For a burst of many small transactions, or where they have no names. */
function wholeSpan(buckets) {
  const plan = (column, ...label) => link("a", { revert: "span", column, where: null, transaction: null }, label);
  const hit = mostlyHit(buckets);
  const ofColumns = hit.length > 0 && [plan(hit, "every change to ", joined(hit.map((it) => el("code", it)))), ", or "];
  return el("p.muted.spanned", "Or plan a revert of ", ofColumns, plan(null, "all the changes"), " in this span.");
}

export const transactions = {
  depends: (choices, table) => [spanOf(table, choices), choices.transaction],

  head: (_, choices) => [
    el("h2", "Largest transactions"),
    choiceForm(choices, { from: "From", through: "To" }, "List", { minute: null, minutes: null }),
  ],

  async body(context) {
    const { table, choices, read } = context;
    const span = await resolved(context);
    const isBounded = span.from && span.to && Boolean(choices.from || choices.minute || choices.hour);
    const [answer, counts] = await Promise.all([
      read("changes", { ...span, by: "transaction", largest: LARGEST, samples: SAMPLES }),
      isBounded && read("changes", { ...span, by: "day" }),
    ]);
    const ends = [span.from && ["From ", moment(table, span.from), " "], span.to && ["up to ", moment(table, span.to)]];
    if (!answer.rows.length) return [el("p.muted", ends), empty("No changes are retained for this time.")];
    return [
      el("p.muted", ends),
      notes(table, answer),
      el(
        "ol",
        answer.rows.map((row, index) => item(context, row, index === 0)),
      ),
      counts && wholeSpan(counts.rows),
    ];
  },
};
