// A table's changes over time: by day, within a day by hour, and within an hour by minute.

import { read } from "./api.js";
import { HOUR, MINUTE, addDays, clock, dayOf, hoursOf, instant, justBefore, shortDay } from "./time.js";
import { counted, el, empty, grouped, link, notes, set } from "./view.js";

const MOST_DAYS = 35;
const FEWEST_DAYS = 14;
const MOST_COLUMNS = 6;
const KINDS = ["inserts", "updates", "deletes", "other"];

const sum = (numbers) => numbers.reduce((total, number) => total + Number(number), 0);
const total = (slot) => Number(slot.counts?.changes ?? 0);

export const minuteSpan = (minute) => ({ from: minute, to: justBefore(Date.parse(minute) + MINUTE) });

/** The columns that updates changed, with their counts, the most hit first. */
export function columnsHit(buckets) {
  const hits = new Map();
  for (const [name, count] of buckets.flatMap((bucket) => Object.entries(bucket.columns))) {
    hits.set(name, (hits.get(name) ?? 0) + Number(count));
  }
  return [...hits].sort((a, b) => b[1] - a[1]);
}

async function days(table, { until, day }) {
  const newest = dayOf(table.newest ?? Date.now(), table.time_zone);
  const last = until ?? newest;
  const first = addDays(last, 1 - MOST_DAYS);
  const answer = await read(table, "changes", { by: "day", from: first, to: last });
  const found = new Map(answer.rows.map((row) => [dayOf(row.time, table.time_zone), row]));
  const all = Array.from({ length: MOST_DAYS }, (_, index) => addDays(first, index));
  const start = Math.min(all.findIndex((it) => found.has(it)), MOST_DAYS - FEWEST_DAYS);
  const slots = all.slice(Math.max(start, 0)).map((it) => ({
    label: shortDay(it),
    name: it,
    counts: found.get(it),
    isChosen: it === day,
    choice: { day: it, hour: null, minute: null, to: null },
  }));
  const later = addDays(last, MOST_DAYS);
  const pager = el(
    "span.pager",
    link("a", { until: addDays(first, -1) }, "‹ earlier"),
    last < newest && link("a", { until: later < newest ? later : null }, "later ›"),
  );
  return { title: ["By day", pager], slots, answer };
}

async function hours(table, { day, hour }) {
  const answer = await read(table, "changes", { by: "hour", from: day, to: day });
  const choice = (it) => ({ hour: it, minute: null, to: null });
  const slots = timed(table, answer, hoursOf(day, table.time_zone), hour, choice);
  return { title: `${day}, by hour`, slots, answer };
}

async function minutes(table, { hour, minute }) {
  const start = Date.parse(hour);
  const answer = await read(table, "changes", { by: "minute", from: hour, to: justBefore(start + HOUR) });
  const starts = Array.from({ length: 60 }, (_, index) => start + index * MINUTE);
  const choice = (it) => ({ minute: it, to: justBefore(Date.parse(it)) });
  const title = `From ${clock(start, table.time_zone)}, by minute`;
  return { title, slots: timed(table, answer, starts, minute, choice), answer };
}

function timed(table, answer, starts, chosenStart, choice) {
  return starts.map((start) => ({
    label: clock(start, table.time_zone),
    name: clock(start, table.time_zone),
    counts: answer.rows.find((row) => Date.parse(row.time) === start),
    isChosen: start === Date.parse(chosenStart),
    choice: choice(instant(start)),
  }));
}

/** The slot with by far the most changes, if there is one. */
function spike(slots) {
  const [most, ...others] = slots.filter(total).sort((a, b) => total(b) - total(a));
  const usual = others.length ? total(others[Math.floor(others.length / 2)]) : 0;
  return most && total(most) >= Math.max(3 * usual, 50) ? most : null;
}

function bar(slot, most, isSpike) {
  const counts = { ...slot.counts, other: sum(Object.values(slot.counts?.other ?? {})) };
  const kinds = KINDS.filter((kind) => Number(counts[kind]));
  const parts = kinds.map((kind) => {
    const part = el(`span.${kind}`);
    part.style.flexGrow = counts[kind];
    return part;
  });
  const stack = el("span.stack", parts);
  stack.style.height = `${(100 * total(slot)) / most}%`;
  const [column] = slot.counts ? columnsHit([slot.counts]) : [];
  const isOneColumn = column && 2 * column[1] > total(slot);
  const flag = isSpike && el("span.flag", grouped(total(slot)), isOneColumn && [", mostly ", column[0]]);
  const words = kinds.map((kind) => `${kind} ${grouped(counts[kind])}`).join(", ");
  const title = `${slot.name}: ${words || "no changes"}`;
  const element = link("a.bar", slot.choice, total(slot) > 0 && stack, flag);
  return set(element, { title, ariaLabel: title, ariaCurrent: slot.isChosen ? "true" : null });
}

function chart({ title, slots }, labels) {
  const most = Math.max(...slots.map(total));
  const [unusual, step] = [spike(slots), Math.ceil(slots.length / labels)];
  const scale = !unusual && el("span.scale", grouped(most));
  const plot = [
    el("div.plot", scale, slots.map((it) => bar(it, most, it === unusual))),
    el("div.axis", slots.map((it, index) => el("span", index % step === 0 && el("span", it.label)))),
  ];
  return el("div.panel", el("h3", title), most ? plot : empty("No changes are retained for this time."));
}

/** What the narrowest choice holds. */
function columns(levels) {
  const slot = levels.flatMap((level) => level.slots).findLast((it) => it.isChosen);
  const buckets = slot ? [slot.counts ?? []].flat() : levels[0].answer.rows;
  const hits = columnsHit(buckets);
  const rows = hits.slice(0, MOST_COLUMNS).map(([name, count]) => {
    const meter = el("span.updates");
    meter.style.width = `${(100 * count) / hits[0][1]}%`;
    return el("li", el("bdi", name), el("span.meter", meter), el("span.count", grouped(count)));
  });
  const others = buckets.flatMap((bucket) => Object.keys(bucket.other));
  const summary = [
    ...["insert", "update", "delete"].map((it) => counted(sum(buckets.map((b) => b[`${it}s`])), it)),
    ...new Set(others),
  ];
  return el(
    "div.panel",
    el("h3", `Columns hit, ${slot?.name ?? "all these days"}`),
    el("p.muted", summary.join(" · ")),
    hits.length ? el("ul.hits", rows) : empty("No update changed a column."),
    hits.length > MOST_COLUMNS && el("p.muted", `and ${hits.length - MOST_COLUMNS} more`),
  );
}

export const activity = {
  isLive: true,
  depends: ({ until, day, hour, minute }) => [until, day, hour, minute],

  head: (table) => [
    el("h2", "Changes over time", el("span.muted", table.time_zone)),
    el("ul.legend", KINDS.map((kind) => el("li", el(`span.${kind}`), kind))),
  ],

  async body(table, choices) {
    const { day, hour } = choices;
    const wanted = [days, day && hours, hour && minutes].filter(Boolean);
    const levels = await Promise.all(wanted.map((level) => level(table, choices)));
    const charts = levels.map((level) => chart(level, 6));
    const last = wanted.at(-1);
    const next = last === days ? "a day to see its hours" : "an hour to see its minutes";
    if (last !== minutes && levels.at(-1).answer.rows.length) {
      charts.at(-1).append(el("p.muted.tip", `Choose ${next}.`));
    }
    return [notes(levels[0].answer), el(`div.panels.of-${levels.length}`, charts, columns(levels))];
  },
};
