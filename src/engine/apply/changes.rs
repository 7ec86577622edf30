//! Takes a frame's row changes into a run.

use anyhow::Result;
use foldhash::HashMap;

use super::{Run, name};
use crate::deltas::logged_or_blank;
use crate::engine::timelines::Route;
use crate::model::change::{Change, Op};
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::proto::{Counters, Feed, Frame, FrameHeader};
use crate::zip::entry::{self, Stream};

/// One route's changes in a frame.
struct Span {
    /// The feed, the origin and the server.
    way: (usize, usize, u64),
    serial: u64,
    oldest: Micros,
    /// A snapshot's time is not the log's, so its rows are left out.
    newest: Option<Micros>,
    received: Counters,
}

impl Run<'_> {
    pub(super) fn take_changes(
        &mut self,
        header: &FrameHeader,
        frame: &Frame,
        streams: &[Stream],
    ) -> Result<()> {
        // A span is made for each feed, origin and server as they are first met together.
        let (mut places, mut last) = (HashMap::default(), None);
        let (mut spans, mut held) = (Vec::new(), Vec::new());
        for change in logged_or_blank(frame) {
            let change = change?;
            let unpacked @ Change { op, time, position, .. } = Change::unpack(change.change)?;
            let way = (change.feed, change.origin, position.map_or(0, |position| position.server));
            let place = match last {
                Some((known, place)) if known == way => place,
                _ => *places.entry(way).or_insert_with(|| {
                    let (serial, received) =
                        (header.first_serial + change.nth, Counters::default());
                    spans.push(Span { way, serial, oldest: time, newest: None, received });
                    spans.len() - 1
                }),
            };
            last = Some((way, place));
            let span = &mut spans[place];
            span.oldest = span.oldest.min(time);
            span.newest = span.newest.max((op != Op::Snapshot).then_some(time));
            if !change.is_blank() {
                count(&unpacked, &mut span.received);
                if self.filter.as_ref().is_none_or(|it| it.shard(change.key).is_some()) {
                    held.push((place, change));
                }
            }
        }
        let routes = spans.iter().map(|span| self.route(header, frame, streams, span));
        let routes = routes.collect::<Result<Vec<_>>>()?;
        held.iter().try_for_each(|(place, change)| {
            self.arrivals.push(routes[*place], header.first_serial + change.nth, change)
        })
    }

    fn route(
        &mut self,
        header: &FrameHeader,
        frame: &Frame,
        streams: &[Stream],
        span: &Span,
    ) -> Result<Route> {
        let Span { way: (feed, origin, server), serial, oldest, newest, ref received } = *span;
        let (Feed { table, layout }, stream) = (&frame.feeds[feed], streams[origin]);
        let producer = entry::partition(stream).map(|partition| {
            let newest = newest.map(|time| time.min(header.arrived));
            self.progress.clock_in(partition as usize, newest, header.arrived);
            let topic = &frame.origins[origin].topic;
            let place = self.progress.producer(layout.connector.as_deref(), topic, server);
            self.progress.producers[place].sent(partition, oldest, newest);
            place as u32
        });
        let name = name(frame, *table)?;
        let (table, layout) =
            self.tables.see(name, layout, (stream, producer), serial, (server, oldest, newest))?;
        if *received != Counters::default() {
            self.received.entry(table).or_default().add(received);
        }
        Ok(Route { table, layout, stream })
    }
}

#[inline]
fn count(change: &Change, counters: &mut Counters) {
    if change.marks().has(Marks::IMPLIED) {
        *counters.implied.get_or_insert(0) += 1;
        return;
    }
    *match change.op {
        Op::Insert => &mut counters.inserts,
        Op::Update => &mut counters.updates,
        Op::Delete => &mut counters.deletes,
        Op::Snapshot => &mut counters.snapshot_rows,
        Op::Load | Op::Adopt | Op::Retire => &mut counters.loaded_rows,
    } += 1;
    counters.newest = counters.newest.max(Some(change.time));
}
