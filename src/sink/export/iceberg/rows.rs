//! The two ways of bringing a table's layers up to date: by the changed rows, or by all of them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};

use super::deletes::Positions;
use super::files::Files;
use super::layers::{self, Layer, Stacks, staying};
use super::positions::Finder;
use super::store::Mismatch;
use crate::parallel::in_parallel;
use crate::sink::export::changes::Changes;
use crate::sink::export::layout::Part;
use crate::sink::export::spool::{self, Digest, Spool};

pub struct Rows<'a> {
    pub files: Files<'a>,
    /// The folder of the indexes. A snapshot is never patched, and has none.
    pub indexes: Option<&'a Path>,
    pub open: Part,
}

/// One partition's new layer.
struct Merge<'a> {
    part: Part,
    /// Those that it replaces.
    merged: &'a [Layer],
    gone: Positions,
    /// Of the rows at those positions.
    digest: Digest,
}

impl Rows<'_> {
    /// Writes each partition again unless its rows are the same and it `is_kept`.
    pub fn replace(
        &self,
        old: &Stacks,
        spools: &[Spool],
        is_kept: impl Fn(&[Layer]) -> bool,
    ) -> Result<Stacks> {
        let (mut stacks, mut parts) = (Stacks::new(), Vec::new());
        for (part, digest) in spool::digests(spools) {
            match old.get(&part).filter(|it| layers::digest(it) == digest && is_kept(it)) {
                Some(stack) => drop(stacks.insert(part, stack.clone())),
                None => parts.push(part),
            }
        }
        let layer = |data| vec![Layer { data, ..Layer::empty(self.files.batch) }];
        stacks
            .extend(self.write(spools, parts)?.into_iter().map(|(part, data)| (part, layer(data))));
        Ok(stacks)
    }

    /// Adds a layer to each partition that has changed, and merges those that are due.
    pub fn patch(
        &self,
        old: &Stacks,
        Changes { added: mut spools, removed }: Changes,
    ) -> Result<Stacks> {
        let mut merges = self.plan(old, &spool::digests(&spools), removed)?;
        self.carry_over(&mut merges, &mut spools)?;
        let mut written = self.write(&spools, spool::digests(&spools).into_keys())?;
        let mut stacks = old.clone();
        for Merge { part, merged, gone, digest } in merges {
            let stack = stacks.entry(part).or_default();
            stack.truncate(stack.len() - merged.len());
            ensure!(
                gone.values().map(|it| it.len()).sum::<u64>() == digest.rows
                    && (!stack.is_empty() || digest == Digest::default()),
                Mismatch("the deletes do not add up".into())
            );
            let deletes = (digest.rows > 0)
                .then(|| self.files.write_deletes(part, &gone, digest))
                .transpose()?;
            let layer = Layer {
                batch: self.files.batch,
                data: written.remove(&part).unwrap_or_default(),
                deletes,
            };
            stack.extend((layer.weight() > 0).then_some(layer));
        }
        stacks.retain(|_, stack| !stack.is_empty());
        Ok(stacks)
    }

    fn write(
        &self,
        spools: &[Spool],
        parts: impl IntoIterator<Item = Part>,
    ) -> Result<BTreeMap<Part, Vec<layers::Entry>>> {
        self.files.write_rows(spools, parts, self.indexes.map(|folder| (self.open, folder.into())))
    }

    fn plan<'s>(
        &self,
        old: &'s Stacks,
        added: &BTreeMap<Part, Digest>,
        removed: Vec<(Part, Digest)>,
    ) -> Result<Vec<Merge<'s>>> {
        let mut all =
            BTreeMap::from_iter(old.keys().chain(added.keys()).map(|&part| (part, Vec::new())));
        removed.into_iter().for_each(|(part, row)| all.entry(part).or_default().push(row));
        let mut merges = Vec::new();
        for (part, mut removed) in all {
            let stack = old.get(&part).map_or(&[][..], Vec::as_slice);
            let new = removed.len() as u64 + added.get(&part).map_or(0, |it| it.rows);
            let weights = Vec::from_iter(stack.iter().map(Layer::weight));
            let merged = &stack[staying(&weights, new, new == 0 && part != self.open)..];
            if new == 0 && merged.is_empty() {
                continue;
            }
            let (mut gone, mut digest) = (Positions::new(), Digest::default());
            let finder =
                Finder::new(&self.files, self.indexes.unwrap_or(self.files.job.tmp), part, stack);
            // Each index is then read from its start to its end.
            removed.sort_unstable_by_key(|row| row.hash());
            for row in removed {
                self.files.job.go_on()?;
                finder.take(row, &mut gone)?;
                digest.add(row);
            }
            for entry in merged.iter().flat_map(|layer| &layer.deletes) {
                self.files.read_deletes(entry, &mut gone)?;
                digest.add(entry.digest);
            }
            merges.push(Merge { part, merged, gone, digest });
        }
        Ok(merges)
    }

    /// Spools the live rows of the merged layers, and forgets the positions of the others.
    fn carry_over(&self, merges: &mut [Merge], spools: &mut [Spool]) -> Result<()> {
        let mut files = Vec::new();
        for (at, merge) in merges.iter_mut().enumerate() {
            for entry in merge.merged.iter().flat_map(|layer| &layer.data) {
                files.push((
                    at,
                    merge.part,
                    entry,
                    merge.gone.remove(entry.file.file_path()).unwrap_or_default(),
                ));
            }
        }
        let mut workers = Vec::from_iter(spools.iter_mut().map(|spool| (spool, Vec::new())));
        in_parallel(&mut workers, files.len(), |(spool, dropped), file| {
            let ((at, part, entry, gone), mut dead) = (&files[file], Digest::default());
            self.files.read_rows(entry, |row, digest, number| {
                if !gone.contains(number) {
                    return spool.push(*part, row, digest);
                }
                dead.add(digest);
                Ok(())
            })?;
            dropped.push((*at, dead));
            Ok(())
        })?;
        for (at, dead) in workers.into_iter().flat_map(|(_, dropped)| dropped) {
            merges[at].digest.remove(dead);
        }
        Ok(())
    }
}
