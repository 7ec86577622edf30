// The table as it was at one moment, and what differs between two.

import { addDays, dayOf, newestDay } from "./time.js";
import { keyColumns, split } from "./versions.js";
import { badge, cells, change, choiceForm, counted, el, empty, grid, link, moment, notes, value } from "./view.js";

const FIRST_ROWS = 100;
const MOST_ROWS = 1000;
const TONES = { added: "good", changed: "warning", removed: "error" };

/** A key's cell leads to its versions. */
function cell(table, row, name) {
  const key = keyColumns(table).map((it) => row.get(it));
  const isLink = keyColumns(table).includes(name) && key.every((part) => typeof part === "string");
  return isLink ? link("a", { key }, value(row.get(name))) : value(row.get(name));
}

function extent({ rows, truncated }, noun, command) {
  if (!truncated) return `${counted(rows.length, noun)}.`;
  const more = rows.length === FIRST_ROWS && link("a", { limit: MOST_ROWS }, "Show more");
  return [
    `The first ${counted(rows.length, noun)}, in key order. `,
    more || [el("code", command), " prints them all."],
  ];
}

/** Both commands take a date for its end, which is how a span's `to` is read. */
const endOf = async (read, to) => (await read("span", { to })).rows[0].to;

export const rows = {
  depends: ({ as_of, filter, limit }, table) => [as_of ?? newestDay(table), filter, limit],

  head: (table, choices) => [
    el("h2", "Rows on a day"),
    choiceForm(
      { as_of: newestDay(table), ...choices },
      { as_of: "A date or a time", filter: "Where, such as id > 7" },
      "Show",
    ),
  ],

  async body({ table, choices: { as_of = newestDay(table), filter, limit = FIRST_ROWS }, read }) {
    const time = await endOf(read, as_of);
    const answer = await read("versions", { as_of: time, where: filter, limit });
    const day = dayOf(time, table.time_zone);
    const step = (days, label) => link("a", { as_of: addDays(day, days) }, label);
    const found = answer.rows.map((row) => split(table, row).cells);
    const names = [...(found[0]?.keys() ?? [])];
    const lines = found.map((row) => cells(...names.map((name) => cell(table, row, name))));
    return [
      el(
        "div.line",
        el("p.muted", "As of ", moment(table, time), ". ", extent(answer, "row", "zipper query")),
        el("span.pager", step(-1, "‹ day before"), step(1, "day after ›")),
      ),
      notes(table, answer),
      lines.length
        ? grid("rows", "Rows", names, lines)
        : empty(filter ? "No row matched then." : "The table had no rows then."),
    ];
  },
};

const daysCompared = (table, { earlier = addDays(newestDay(table), -1), later = newestDay(table) }) => ({
  earlier,
  later,
});

/** The first and the last column are the command's own, with underscores if the table has their names. */
function difference(row) {
  const values = new Map(Object.entries(row));
  const take = (name) => [values.get(name), values.delete(name)][0];
  const names = [...values.keys()];
  return { kind: take(names.find((it) => /^_*change$/.test(it))), before: take(names.at(-1)) ?? {}, values };
}

export const diff = {
  depends: (choices, table) => [daysCompared(table, choices), choices.limit],

  head: (table, choices) => [
    el("h2", "Compare two days"),
    choiceForm(
      daysCompared(table, choices),
      { earlier: "The earlier date or time", later: "The later date or time" },
      "Compare",
    ),
  ],

  async body({ table, choices, read }) {
    const [from, to] = await Promise.all(Object.values(daysCompared(table, choices)).map((it) => endOf(read, it)));
    const answer = await read("diff", { from, to, limit: choices.limit ?? FIRST_ROWS });
    const found = answer.rows.map(difference);
    const names = [...(found[0]?.values.keys() ?? [])];
    const lines = found.map(({ kind, before, values }) => {
      const shown = (name) =>
        Object.hasOwn(before, name) ? change(before[name], values.get(name)) : cell(table, values, name);
      return cells(badge(TONES[kind], kind), ...names.map(shown));
    });
    return [
      el(
        "p.muted",
        "From ",
        moment(table, from),
        " to ",
        moment(table, to),
        ". ",
        extent(answer, "difference", "zipper diff"),
      ),
      notes(table, answer),
      lines.length ? grid("rows", "Differences", ["Row", ...names], lines) : empty("The rows are the same."),
    ];
  },
};
