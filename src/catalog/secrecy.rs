//! The columns whose values a table does not keep. They stay so under its later names, and in its
//! copies.

use super::columns::Columns;
use super::lineage::same_name;
use crate::config::{Config, TableConfig};
use crate::model::hashing::Hasher;
use crate::proto::{Spec, TableOptions};

#[derive(Clone, Debug, Default)]
pub struct Secrecy {
    pub excluded: Vec<String>,
    pub hashed: Vec<String>,
}

impl Secrecy {
    pub fn of(options: &TableOptions) -> Secrecy {
        Secrecy { excluded: options.exclude.clone(), hashed: options.hash.clone() }
    }

    /// What the section leaves out stays as it is.
    pub fn configured(self, section: &TableConfig) -> Secrecy {
        Secrecy {
            excluded: section.exclude.clone().unwrap_or(self.excluded),
            hashed: section.hash.clone().unwrap_or(self.hashed),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.excluded.iter().chain(&self.hashed)
    }

    pub fn is_empty(&self) -> bool {
        self.names().next().is_none()
    }

    /// No column of `key` is excluded by that.
    pub fn add(&mut self, other: &Secrecy, key: &[String]) {
        add_names(&mut self.excluded, &other.excluded, key);
        add_names(&mut self.hashed, &other.hashed, &[]);
    }

    /// Also with the other names that `aliases` gives for those of one list.
    pub fn with(&self, aliases: impl Fn(&[String]) -> Vec<String>) -> Secrecy {
        let mut all = self.clone();
        all.add(&Secrecy { excluded: aliases(&self.excluded), hashed: aliases(&self.hashed) }, &[]);
        all
    }
}

fn add_names(names: &mut Vec<String>, more: &[String], except: &[String]) {
    for name in more {
        if !names.iter().chain(except).any(|known| same_name(known, name)) {
            names.push(name.clone());
        }
    }
}

impl TableOptions {
    /// `fingerprint` is for a table that has had no digests.
    pub fn inherit(&mut self, secrecy: &Secrecy, key: &[String], fingerprint: Option<u64>) {
        let mut own = Secrecy::of(self);
        own.add(secrecy, key);
        (self.exclude, self.hash) = (own.excluded, own.hashed);
        self.hash_key = self.hash_key.or(fingerprint.filter(|_| !self.hash.is_empty()));
    }

    /// The same, for as long as another table has them.
    pub fn borrow(&mut self, secrecy: &Secrecy, key: &[String], fingerprint: Option<u64>) {
        let own = (self.exclude.len(), self.hash.len());
        self.inherit(secrecy, key, fingerprint);
        (self.borrowed_exclude, self.borrowed_hash) =
            (self.exclude[own.0..].into(), self.hash[own.1..].into());
    }

    pub fn hasher(&self) -> Hasher {
        Hasher::named(self.hash_key())
    }
}

impl Spec {
    pub fn is_hashed(&self, part: usize) -> bool {
        self.hashed.get(part) == Some(&true)
    }

    /// `hashed`, for a table with these in `hash`.
    pub fn hashed_by(&self, names: &[String], columns: Option<&Columns>) -> Vec<bool> {
        let is_named = |part: &String| names.iter().any(|name| means(columns, name, part));
        let flags = Vec::from_iter(self.key.iter().map(is_named));
        if flags.contains(&true) { flags } else { Vec::new() }
    }
}

/// Whether a name in a setting is one that the key column `part` has, or has had.
pub fn means(columns: Option<&Columns>, name: &str, part: &str) -> bool {
    let has_had = |columns: &Columns| {
        let mut ids = [columns.original(part), columns.find(part)].into_iter().flatten();
        ids.any(|id| columns.named(name).contains(&id))
    };
    same_name(name, part) || columns.is_some_and(has_had)
}

pub fn fingerprint(config: &Config) -> Option<u64> {
    config.history.hasher().map(|hasher| hasher.fingerprint)
}

pub fn key_excluded(table: &str, column: &str) -> String {
    format!(
        "{column} is a key column of {table}, or has shared a name with one, so it cannot be in `exclude`"
    )
}
