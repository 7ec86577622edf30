// One key's versions as a timeline, the newest first.

import { minuteSpan } from "./activity.js";
import { read } from "./api.js";
import { addDays, wall } from "./time.js";
import { counted, el, empty, form, input, link, notice, set, value } from "./view.js";

const MOST_VERSIONS = 200;
const SAMPLE_KEYS = 8;

const keyColumns = (table) => table.key.split(",");

/** The added columns come last. They go by place, as a source column may have taken their names. */
function split(table, row) {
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
  const when = (time) => set(el("time", isDaily ? time : wall(time, table.time_zone)), { title: time });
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
      isDeleted && el("tr.gone", el("th", when(goneAt(version))), gone),
      el(version.isOpen ? "tr.open" : "tr", el("th", when(version.start)), names.map(cell)),
    ];
  });
  const head = el("tr", el("th", "From"), names.map((name) => el("th", el("bdi", name))));
  const body = el("tbody", rows.slice(-MOST_VERSIONS).reverse());
  return el("div.scrolls", el("table.timeline", el("thead", head), body));
}

/** Links to a few of the keys that changed in the chosen minute. */
async function samples(table, minute) {
  const { rows } = await read(table, "changes", { ...minuteSpan(minute), limit: SAMPLE_KEYS });
  const keyOf = (row) => keyColumns(table).map((name) => (row.after ?? row.before)?.[name]);
  const keys = new Map(rows.map((row) => [row.key, keyOf(row)]));
  const whole = [...keys].filter(([, key]) => key.every((part) => typeof part === "string"));
  const links = whole.map(([shown, key]) => link("a.chip", { key }, value(shown)));
  return links.length > 0 && el("p.samples", el("span.muted", "Changed in this minute:"), links);
}

async function history(table, key) {
  const columns = keyColumns(table);
  if (key.length !== columns.length) {
    return empty(`Enter a row's ${columns.join(" and ")} to see how it changed.`);
  }
  const { rows, truncated } = await read(table, "versions", { key });
  if (!rows.length && !truncated) return empty("No row has had this key.");
  if (truncated) return notice("warning", "This history is too long for the page: use `zipper query`.");
  const some = rows.length > MOST_VERSIONS ? `the newest ${MOST_VERSIONS} of ` : "";
  return [
    timeline(table, rows.map((row) => split(table, row))),
    el("p.muted", `Showing ${some}${counted(rows.length, "version")} with the key `, value(key.join(", ")), "."),
  ];
}

export const versions = {
  isLive: true,
  depends: ({ key, minute }) => [key, minute],

  head(table, { key }) {
    const inputs = keyColumns(table).map((name, index) => input(`key-${index}`, name, key[index]));
    return [el("h2", "One key's versions"), form(inputs, "Show", (values) => ({ key: values }))];
  },

  body: (table, { key, minute }) => Promise.all([minute && samples(table, minute), history(table, key)]),
};
