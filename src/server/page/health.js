// What the status says of the service and of each table, in words and colours.

import { encode } from "./api.js";
import { inZone, wall } from "./time.js";
import { badge, counted, el, facts, grouped, joined, moment, notice, set, when } from "./view.js";

const GRAVE = ["stalled", "export failing", "in doubt"];
const NAMED_TABLES = 3;

const tone = (health) => (health === "live" ? "good" : GRAVE.includes(health) ? "error" : "warning");
const about = (status, type, table) => status[type].filter((row) => row.table === table.table);
const toTable = (table, ...contents) => set(el("a", contents), { href: `#${encode({ table: table.table })}` });

/** What was true before the service fell silent may be true no longer. */
function tableBadge(status, table) {
  if (status.failure) return badge("unknown", "unknown");
  return badge(tone(table.health), table.health);
}

export function tableLink(status, table, isChosen) {
  const isWarned = table.health === "live" && about(status, "warning", table).length > 0;
  const mark = isWarned && set(el("span.alarm", "!"), { role: "img", title: "It has warnings" });
  const element = toTable(table, el("bdi", table.table), mark, tableBadge(status, table));
  return set(element, { ariaCurrent: isChosen ? "page" : null });
}

/** The one line that is always in sight. */
export function verdict(status, zone) {
  if (status.failure) {
    const since = status.time && ` What is shown is from ${wall(status.time, zone)} ${zone}.`;
    return { tone: "error", words: [status.failure, since] };
  }
  const [service] = status.service;
  const broken = [
    service.problem && "The service has a problem",
    service.backup_problem && "The backup is failing",
    service.changelog_problem && "The changelog is failing",
  ].filter(Boolean);
  const isGrave = (table) => tone(table.health) === "error";
  const unwell = status.table.filter((it) => it.health !== "live").sort((a, b) => isGrave(b) - isGrave(a));
  const warned = status.table.filter((it) => about(status, "warning", it).length > 0);
  const parts = [
    ...broken,
    ...unwell.slice(0, NAMED_TABLES).map((it) => toTable(it, el("bdi", it.table), `: ${it.health}`)),
    unwell.length > NAMED_TABLES && `and ${unwell.length - NAMED_TABLES} more`,
    service.dead_letters !== "0" && `${counted(service.dead_letters, "record")} parked`,
  ].filter(Boolean);
  if (parts.length) {
    return { tone: broken.length || unwell.some(isGrave) ? "error" : "warning", words: joined(parts, " · ") };
  }
  if (!status.table.length) return { tone: "unknown", words: "The service is waiting for its first change." };
  return { tone: "good", words: ["Every table is live", warned.length > 0 && `, ${warned.length} with warnings`, "."] };
}

export function serviceProblems(status) {
  const [{ problem, backup_problem, changelog_problem }] = status.service;
  return [
    [problem, backup_problem, changelog_problem].filter(Boolean).map((it) => notice("error", it)),
    status.waiting.map((row) => notice("warning", `${row.table}: ${row.waiting}`)),
  ];
}

export function serviceFacts(status) {
  const [[service], lags] = [status.service, status.partition.flatMap((it) => it.lag ?? [])];
  return facts([
    ["Records", grouped(service.records)],
    ["Lag", lags.length > 0 && grouped(lags.reduce((sum, lag) => sum + BigInt(lag), 0n))],
    ["Dead letters", grouped(service.dead_letters)],
  ]);
}

export function summary(status, table) {
  const count = (it) => it && it !== "0" && grouped(it);
  const [published] = about(status, "export", table);
  const problems = about(status, "problem", table).filter((row) => row.problem !== status.service[0].problem);
  return [
    el("h1", el("bdi", table.table), tableBadge(status, table)),
    facts([
      ["Key", table.key.replaceAll(",", ", ")],
      ["Grain", table.grain],
      ["Times in", table.time_zone],
      ["Changes", grouped(table.changes)],
      ["Unread", count(table.lag_records)],
      ["Late", count(table.late)],
      ["Lost upstream", count(table.lost_events)],
      ["Newest", table.newest && when(table, table.newest)],
      ["Complete through", table.complete_through],
      ["Exported", published?.published_at && when(table, published.published_at)],
      ["Held at", table.held_at && moment(table, table.held_at)],
    ]),
    problems.map((row) =>
      notice(
        tone(row.health),
        `${row.health[0].toUpperCase()}${row.health.slice(1)}: ${inZone(row.problem, table.time_zone)}`,
      ),
    ),
    about(status, "doubt", table).map((row) => notice("error", `In doubt ${row.doubt}`)),
    about(status, "warning", table).map((row) => notice("warning", row.warning)),
  ];
}
