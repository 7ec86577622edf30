// One key's versions as a timeline, the newest first.

import { addDays } from "./time.js";
import { counted, el, empty, form, grid, input, link, moment, notice, set, value, when } from "./view.js";

const MOST_VERSIONS = 200;

export const keyColumns = (table) => table.key.split(",");

/** From a key as the service shows it, which is "(7, a)" if it has several columns. */
export function keyLink(table, shown) {
  const columns = keyColumns(table).length;
  const key = columns > 1 ? shown.slice(1, -1).split(", ") : [shown];
  return key.length === columns ? link("a", { key }, value(shown)) : value(shown);
}

/** The added columns come last. They go by place, as a source column may have taken their names. */
export function split(table, row) {
  const cells = Object.entries(row);
  const [start, end] = cells.splice(table.grain === "day" ? -2 : -3).map(([, it]) => it);
  return { cells: new Map(cells), start, end, isOpen: end.startsWith("9999-12-31") };
}

/** Those that ever changed come first, so that they are in sight in a wide table. */
function columnsToShow(table, versions) {
  const names = [...versions[0].cells.keys()].filter((name) => !keyColumns(table).includes(name));
  const varies = (name) => versions.some((it) => it.cells.get(name) !== versions[0].cells.get(name));
  const ordered = [...names.filter(varies), ...names.filter((name) => !varies(name))];
  return ordered.length ? ordered : [...versions[0].cells.keys()];
}

function timeline(table, versions) {
  const isDaily = table.grain === "day";
  const names = columnsToShow(table, versions);
  const from = (time) => el("th", isDaily ? el("time", time) : when(table, time));
  const goneAt = (version) => (isDaily ? addDays(version.end, 1) : version.end);
  const rows = versions.map((version, index) => {
    const [before, after] = [versions[index - 1], versions[index + 1]];
    const follows = before && goneAt(before) === version.start;
    const cell = (name) => {
      const [old, now] = [before?.cells.get(name), version.cells.get(name)];
      if (!follows || old === now) return el("td", value(now));
      return el("td", set(el("mark", value(now)), { title: `was ${old ?? "NULL"}` }));
    };
    const isDeleted = !version.isOpen && goneAt(version) !== after?.start;
    const gone = set(el("td", "no row"), { colSpan: names.length });
    return [
      isDeleted && el("tr.gone", from(goneAt(version)), gone),
      el(version.isOpen ? "tr.open" : "tr", from(version.start), names.map(cell)),
    ];
  });
  return grid("timeline", "Versions", ["From", ...names], rows.slice(-MOST_VERSIONS).reverse());
}

/** A pasted key often has spaces round it, but a stored one may have them too. */
async function find(read, key) {
  const trimmed = key.map((part) => part.trim());
  const lookUp = async (it) => ({ ...(await read("versions", { key: it })), key: it });
  if (trimmed.every((part, index) => part === key[index])) return lookUp(key);
  const exact = await lookUp(key).catch(() => null);
  return exact?.rows.length || exact?.truncated ? exact : lookUp(trimmed);
}

export const versions = {
  depends: ({ key }) => [key],
  answers: ({ key }) => key,

  head(table, { key }) {
    const inputs = keyColumns(table).map((name, index) => input(`key-${index}`, name, key[index]));
    return [el("h2", "One key's versions"), form(inputs, "Show", (values) => ({ key: values }))];
  },

  async body({ table, choices, read }) {
    const columns = keyColumns(table);
    if (choices.key.length !== columns.length) {
      return empty(`Enter a row's ${columns.join(" and ")} to see how it changed.`);
    }
    const { rows, truncated, key } = await find(read, choices.key);
    if (truncated) return notice("warning", "This history is too long for the page: use `zipper query`.");
    const held = table.held_at && [
      " The table is held at ",
      moment(table, table.held_at),
      ", and later changes are hidden.",
    ];
    if (!rows.length)
      return empty(held ? ["This key has no version before the hold.", held] : "No row has had this key.");
    const some = rows.length > MOST_VERSIONS ? `the newest ${MOST_VERSIONS} of ` : "";
    return [
      timeline(
        table,
        rows.map((row) => split(table, row)),
      ),
      el(
        "p.muted",
        `Showing ${some}${counted(rows.length, "version")} with the key `,
        value(key.join(", ")),
        ".",
        held,
      ),
    ];
  },
};
