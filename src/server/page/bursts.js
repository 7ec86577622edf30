// Finds the runs of time that have far more changes than is usual.

const FEWEST_CHANGES = 50;
const TIMES_USUAL = 3;

export const sum = (numbers) => numbers.reduce((total, number) => total + Number(number), 0);
export const total = (slot) => Number(slot.counts?.changes ?? 0);

/** The columns that updates changed, with their counts, the most hit first. */
export function columnsHit(buckets) {
  const hits = new Map();
  for (const [name, count] of buckets.flatMap((bucket) => Object.entries(bucket.columns))) {
    hits.set(name, (hits.get(name) ?? 0) + Number(count));
  }
  return [...hits].sort((a, b) => b[1] - a[1]);
}

/** The columns that more than half of the changes hit. */
export function mostlyHit(buckets) {
  const changes = sum(buckets.map((bucket) => bucket.changes));
  return columnsHit(buckets).flatMap(([name, count]) => (2 * count > changes ? [name] : []));
}

/** A busy slot's changes. The tallest quarter is left out, so that bursts do not hide each other. */
export function usualOf(slots) {
  const busy = slots
    .map(total)
    .filter(Boolean)
    .sort((a, b) => b - a);
  // With nothing else to go by, what is far too small to be a burst is usual.
  return busy[Math.ceil(slots.length / 4)] ?? busy.find((count) => count < FEWEST_CHANGES / 10);
}

/** Neighbours count as one burst, since a boundary may cut it anywhere. */
export function bursts(slots, usual) {
  const runs = [[]];
  for (const slot of slots) {
    if (total(slot) > TIMES_USUAL * usual) runs.at(-1).push(slot);
    else runs.push([]);
  }
  const measured = runs.map((run) => {
    const buckets = run.map((slot) => slot.counts);
    const [changes, reverted] = ["changes", "reverted"].map((name) => sum(buckets.map((it) => it[name])));
    const left = changes - reverted;
    const isMended = left < reverted && (left < FEWEST_CHANGES || left <= TIMES_USUAL * usual * run.length);
    return { slots: run, changes, reverted, isMended, columns: mostlyHit(buckets) };
  });
  return measured.filter((burst) => burst.changes >= FEWEST_CHANGES);
}
