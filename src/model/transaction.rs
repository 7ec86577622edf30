//! What a producer says of the transaction and the statement that made a change.

use xxhash_rust::xxh3::xxh3_64;

use super::packed::{Malformed, Unpacker, put_uint};
use crate::proto::Gtid;

/// Texts that many changes share are stored once, and named by this.
pub fn text_hash(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

/// Whether a stored text is SQL, and not the source of a GTID.
pub fn is_statement(text: &str) -> bool {
    !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":-_".contains(&byte))
}

impl Gtid {
    /// Takes MySQL's `uuid:7` or `uuid:tag:7`, or MariaDB's `0-1-7`. Also gives all but the number.
    #[inline]
    pub fn parse(text: &str) -> Option<(Gtid, &str)> {
        let (source, number) = text.split_at(text.rfind(':').or_else(|| text.rfind('-'))? + 1);
        Some((Gtid { source: text_hash(source), number: number.parse().ok()? }, source))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Transaction {
    pub gtid: Option<Gtid>,
    /// The hash of the statement's SQL.
    pub statement: Option<u64>,
    /// Made by `Transaction::xid` or `Transaction::beginning`.
    pub id: Option<u64>,
    pub thread: Option<u64>,
    /// The row's index in its event, if its position has its number in the transaction instead.
    pub row: Option<u64>,
    /// It is the read of a whole snapshot, so its time is when the log stood at its position.
    pub is_whole_snapshot: bool,
    pub marks: Marks,
    /// For an implied change, a hash of what it comes after.
    pub follows: u64,
    /// For a cascade, a hash of its foreign key.
    pub link: u64,
}

/// What zipper itself knows of a change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marks(u8);

impl Marks {
    /// The delete or the insert that an update of the key was split into.
    pub const MOVES_KEY: Marks = Marks(1);
    /// No message shows it. A foreign key implies it, or a new primary key does.
    pub const CASCADE: Marks = Marks(2);
    pub const NEW_KEY: Marks = Marks(4);
    pub const IMPLIED: Marks = Marks(2 | 4);
    /// It takes back the implied change that it is a copy of.
    pub const WITHDRAWS: Marks = Marks(8);
    /// A row read from MySQL, which counts only for what no change has told.
    pub const FILLS: Marks = Marks(16);
    /// A row read from MySQL, which counts unless a change that it overtook explains it.
    pub const HEALS: Marks = Marks(32);
    /// No operator asked for the heal, so it ends no revert.
    pub const UNASKED: Marks = Marks(64);

    /// Whether it has any of them.
    #[inline(always)]
    pub fn has(self, marks: Marks) -> bool {
        self.0 & marks.0 != 0
    }

    pub fn and(self, marks: Marks) -> Marks {
        Marks(self.0 | marks.0)
    }

    /// Those of a packed transaction.
    #[inline(always)]
    pub fn of(packed: &[u8]) -> Marks {
        match *packed {
            [present, marks, ..] if present & MARKED != 0 => Marks(marks),
            _ => Marks(0),
        }
    }
}

const IDS: u8 = 0x0c;
const HASHES: u8 = 0x03;
const WHOLE_SNAPSHOT: u8 = 0x40;
const MARKED: u8 = 0x80;

impl Transaction {
    /// The `id` for Maxwell's `xid`.
    pub fn xid(xid: u64) -> u64 {
        xid << 1
    }

    /// The `id` for the offset at which it began, as Debezium sends it without GTIDs.
    pub fn beginning(offset: u64) -> u64 {
        offset << 1 | 1
    }

    /// Whether a packed one may have a GTID or an `id`.
    #[inline]
    pub fn has_id(packed: &[u8]) -> bool {
        packed.first().is_some_and(|present| present & IDS != 0)
    }

    /// Writes nothing if nothing is known.
    #[inline]
    pub fn pack(&self, out: &mut Vec<u8>) {
        let (source, number) = self.gtid.map(|gtid| (gtid.source, gtid.number)).unzip();
        let parts = [source, self.statement, number, self.id, self.thread, self.row];
        let present = parts.iter().rfold(0, |all, it| all << 1 | u8::from(it.is_some()));
        let present = present | if self.is_whole_snapshot { WHOLE_SNAPSHOT } else { 0 };
        match self.marks {
            Marks(0) => out.extend((present != 0).then_some(present)),
            Marks(marks) => out.extend([present | MARKED, marks]),
        }
        if self.marks.has(Marks::IMPLIED) {
            out.extend(self.follows.to_le_bytes());
        }
        if self.marks.has(Marks::CASCADE) {
            out.extend(self.link.to_le_bytes());
        }
        for (nth, part) in parts.iter().enumerate() {
            match (nth, *part) {
                (_, None) => {}
                (0 | 1, Some(hash)) => out.extend(hash.to_le_bytes()),
                (_, Some(number)) => put_uint(out, number),
            }
        }
    }

    /// Also gives what follows it: for an implied change that moves a row, the row's other key.
    #[inline]
    pub fn unpack(bytes: &[u8]) -> Result<(Transaction, &[u8]), Malformed> {
        let Some((&present, rest)) = bytes.split_first() else { return Ok(Default::default()) };
        let (mut packed, mut parts) = (Unpacker(rest), [None; 6]);
        let hash = |packed: &mut Unpacker| {
            Ok(u64::from_le_bytes(packed.take(8)?.try_into().map_err(|_| Malformed)?))
        };
        let marks = Marks(if present & MARKED == 0 { 0 } else { packed.byte()? });
        let follows = if marks.has(Marks::IMPLIED) { hash(&mut packed)? } else { 0 };
        let link = if marks.has(Marks::CASCADE) { hash(&mut packed)? } else { 0 };
        for (nth, part) in parts.iter_mut().enumerate().filter(|(nth, _)| present >> nth & 1 == 1) {
            *part = Some(if nth < 2 { hash(&mut packed)? } else { packed.uint()? });
        }
        let [source, statement, number, id, thread, row] = parts;
        let gtid = source.zip(number).map(|(source, number)| Gtid { source, number });
        let is_whole_snapshot = present & WHOLE_SNAPSHOT != 0;
        let transaction = Transaction {
            gtid,
            statement,
            id,
            thread,
            row,
            is_whole_snapshot,
            marks,
            follows,
            link,
        };
        Ok((transaction, packed.0))
    }

    /// Whether a packed one has no GTID, no statement and no snapshot's mark.
    #[inline(always)]
    pub fn is_bare(packed: &[u8]) -> bool {
        packed.first().is_none_or(|present| present & (HASHES | WHOLE_SNAPSHOT) == 0)
    }

    /// The hashes of the texts that it names.
    pub fn texts(&self) -> impl Iterator<Item = u64> {
        self.gtid.map(|gtid| gtid.source).into_iter().chain(self.statement)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gtid_is_one_transaction_and_not_a_set() {
        let read = |text| Gtid::parse(text).map(|(gtid, source)| (source, gtid.number));
        assert_eq!(read("3e11-ca:23"), Some(("3e11-ca:", 23)));
        assert_eq!(read("3e11-ca:etl:5"), Some(("3e11-ca:etl:", 5)));
        assert_eq!(read("0-1-77"), Some(("0-1-", 77)));
        assert_eq!([read("3e11-ca:1-23"), read(""), read("7")], [None; 3]);
    }

    #[test]
    fn any_set_of_parts_reads_back() {
        for present in 0..64_u64 {
            let part = |nth: u64| (present >> nth & 1 == 1).then_some(u64::MAX >> (nth * 9));
            let gtid = part(0).map(|source| Gtid { source, number: present });
            let (statement, id, thread, row) = (part(1), part(2), part(3), part(4));
            let (transaction, mut packed) = (
                Transaction {
                    gtid,
                    statement,
                    id,
                    thread,
                    row,
                    is_whole_snapshot: present > 31,
                    marks: Marks(present as u8),
                    follows: present & 6,
                    link: present & 2,
                },
                Vec::new(),
            );
            transaction.pack(&mut packed);
            assert_eq!(Transaction::unpack(&packed).unwrap(), (transaction, &[][..]));
        }
    }
}
