//! Steps through a table's pages, wherever they are.

use anyhow::Result;
use rocksdb::DBRawIterator;

use super::Store;
use super::gathered::Walk;

pub enum Raw<'a> {
    Here(&'a Store, DBRawIterator<'a>),
    Elsewhere(Walk<'a>),
}

impl Raw<'_> {
    #[inline]
    pub fn item(&self) -> Option<(&[u8], &[u8])> {
        match self {
            Raw::Here(_, cursor) => cursor.item(),
            Raw::Elsewhere(walk) => walk.item(),
        }
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        match self {
            Raw::Here(_, cursor) => cursor.key(),
            Raw::Elsewhere(walk) => Some(walk.item()?.0),
        }
    }

    #[inline]
    pub fn next(&mut self) {
        match self {
            Raw::Here(_, cursor) => cursor.next(),
            Raw::Elsewhere(walk) => walk.next(),
        }
    }

    pub fn seek(&mut self, stored: &[u8]) {
        match self {
            Raw::Here(_, cursor) => cursor.seek(stored),
            Raw::Elsewhere(walk) => walk.seek(stored),
        }
    }

    pub fn status(&self) -> Result<()> {
        match self {
            Raw::Here(store, cursor) => cursor.status().map_err(|error| store.explain(error)),
            Raw::Elsewhere(walk) => walk.status(),
        }
    }
}
