//! Decodes records for another node's pipeline, which has the last word on each chunk.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use parking_lot::{Condvar, Mutex};
use xxhash_rust::xxh3::xxh3_64;

use super::router::Router;
use super::work::{Decoded, SendChunk, Work};
use super::worker::{self, DecodeWorker};
use crate::catalog::secrecy::fingerprint;
use crate::catalog::settings::Overrides;
use crate::config::Config;
use crate::decode::Decoder;
use crate::deltas::{RawFrame, Sealed};
use crate::engine::Node;
use crate::model::record::{Chunk, Record};
use crate::proto::{DeadLetter, Origin, Relayed};

/// Differs between two nodes that might not make the same of a record.
pub fn settings(config: &Config) -> u64 {
    let Config { kafka, schema_registry, history, tables, .. } = config;
    let all = (&kafka.topics, &kafka.output, schema_registry, history, tables, fingerprint(config));
    xxh3_64(format!("{} {all:?}", env!("CARGO_PKG_VERSION")).as_bytes())
}

pub struct Relay<'a> {
    pub node: &'a Node,
    pub is_stopped: &'a (dyn Fn() -> bool + Sync),
    /// Ends a source that is waiting for records.
    pub interrupt: &'a (dyn Fn() + Sync),
    /// Is given the chunks in order. It returns false if it wants the records in place of their frame.
    pub deliver: &'a (dyn Fn(Relayed) -> Result<bool> + Sync),
}

/// The number of the chunk that is next, or why none is.
type Turn = (Mutex<Result<u64>>, Condvar);

impl Relay<'_> {
    pub fn run(&self, source: impl FnOnce(&mut SendChunk) -> Result<()>) -> Result<()> {
        let (decoder, turn) =
            (Decoder::new(&self.node.config)?, (Mutex::new(Ok(0)), Condvar::new()));
        let workers = crate::parallel::threads(self.node.config.memory);
        let (chunks_in, chunks) = crossbeam_channel::bounded(workers);
        let ended = std::thread::scope(|scope| {
            for _ in 0..workers {
                let (chunks, decoder, turn) = (chunks.clone(), decoder.clone(), &turn);
                scope.spawn(move || while self.work(&decoder, &chunks, turn) {});
            }
            drop(chunks);
            let mut numbers = 0..;
            source(&mut move |chunk| {
                chunks_in
                    .send((numbers.next().unwrap_or_default(), chunk))
                    .map_err(|_| anyhow!("the relay has stopped"))
            })
        });
        turn.0.into_inner().and(ended)
    }

    /// Starts from the catalog alone. Returns true when it has to start again, from a newer one.
    fn work(
        &self,
        decoder: &Decoder,
        chunks: &crossbeam_channel::Receiver<(u64, Chunk)>,
        (turn, changed): &Turn,
    ) -> bool {
        let (node, overrides, is_stopped) = (self.node, &Overrides::default(), self.is_stopped);
        let router = Router { node, overrides, is_stopped, pending: Mutex::default() };
        let (mut worker, mut basis) = (DecodeWorker::new(&router, decoder.clone()), None);
        for (number, chunk) in chunks {
            let basis = *basis.get_or_insert_with(|| node.catalog().progress.sequence);
            let sealed = worker.frame(std::slice::from_ref(&chunk), &|| ());
            let mut turn = turn.lock();
            changed.wait_while(&mut turn, |turn| turn.as_ref().is_ok_and(|&next| next != number));
            if turn.is_err() {
                return false;
            }
            let counted = sealed.and_then(|sealed| self.offer(&chunk, sealed, basis));
            let (is_taken, has_failed) = (matches!(counted, Ok(true)), counted.is_err());
            *turn = counted.map(|_| number + 1);
            changed.notify_all();
            if has_failed {
                (self.interrupt)();
            }
            if !is_taken {
                return !has_failed;
            }
        }
        false
    }

    fn offer(&self, chunk: &Chunk, sealed: Sealed, basis: u64) -> Result<bool> {
        let mut frame = Vec::new();
        RawFrame::unplaced(sealed.packed).write(&mut frame)?;
        if (self.deliver)(Relayed {
            frame: Some(frame),
            basis: Some(basis),
            more: chunk.more,
            ..Relayed::default()
        })? {
            return Ok(true);
        }
        let records =
            chunk.records().map(|it| worker::dead_letter(&it, String::new(), None)).collect();
        // It promises no more, so that what is new in it is soon committed, and known here.
        (self.deliver)(Relayed { records, cursors: chunk.cursors.clone(), ..Relayed::default() })
            .map(|_| false)
    }
}

/// What was relayed, for the pipeline.
pub fn unpack(relayed: Relayed, verdict: crossbeam_channel::Sender<bool>) -> Result<Work> {
    let Relayed { frame, basis, more, records, cursors, .. } = relayed;
    if let Some((frame, basis)) = frame.zip(basis) {
        let sealed = RawFrame::read(&mut &frame[..])?
            .context("the frame is empty")?
            .into_packed()
            .unpack()?;
        return Ok(Work::Decoded(Box::new(Decoded { sealed, basis, more, verdict })));
    }
    let (mut chunk, mut origin) = (Chunk::default(), Arc::<Origin>::default());
    for DeadLetter { origin: its, offset, timestamp, key, value, headers, .. } in records {
        if *origin != its {
            origin = Arc::new(its);
        }
        let (key, value) = (key.as_deref(), value.as_deref());
        chunk.push(Record { origin: &origin, offset, timestamp, key, value, headers: &headers });
    }
    chunk.cursors = cursors;
    verdict.send(true)?;
    Ok(Work::Records(chunk))
}
