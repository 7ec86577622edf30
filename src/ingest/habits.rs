//! Settles a file's values that could be read in two ways, by how it spells its others.
//!
//! ```text
//! 01/02/2020 … 20/06/2020     the day comes first, so the first is 1 February
//! 0x0A0B0C … 0x0D             hex, although the first is valid base64 too
//! ```

use anyhow::{Result, bail, ensure};

use crate::model::cell::{Cell, Token};
use crate::model::excerpt::excerpt;
use crate::model::spelling::binary;
use crate::model::spelling::dates::{self, Order};

#[derive(Default)]
pub struct Habits {
    /// The places of the untyped columns that hold dates.
    pub dated: Vec<usize>,
    /// And of those that hold bytes, each with whether its first value was in hex.
    pub binary: Vec<(usize, Option<bool>)>,
    /// With the date that showed it.
    order: Option<(Order, String)>,
}

impl Habits {
    /// The cells to put in place of some of the row's. `None` if the row has to wait for a date
    /// that shows the order, which `may_wait` allows.
    pub fn respell(
        &mut self,
        row: &[Cell],
        may_wait: bool,
    ) -> Result<Option<Vec<(usize, String)>>> {
        let text = |place: usize| {
            let cell = row.get(place).filter(|cell| cell.token == Token::Text)?;
            str::from_utf8(cell.bytes).ok().filter(|text| !text.is_empty())
        };
        let mut respelt = Vec::new();
        for (place, text) in self.dated.iter().filter_map(|&place| Some((place, text(place)?))) {
            match (dates::orders(text), &self.order) {
                (None, _) => {}
                (Some(&[only]), None) => self.order = Some((only, text.into())),
                (Some(&[only]), Some((order, other))) => ensure!(
                    only == *order,
                    "one of {} and {} has its day first, and the other its month\n\
                     hint: write the year first, as in 2024-03-02",
                    excerpt(other),
                    excerpt(text)
                ),
                (Some(_), Some((order, _))) => {
                    respelt.extend(dates::reorder(text, *order).map(|date| (place, date)));
                }
                (Some(_), None) if may_wait => return Ok(None),
                (Some(_), None) => bail!(
                    "{} is ambiguous, and no other date in the file shows whether the day comes \
                     first\nhint: write the year first, as in 2024-03-02",
                    excerpt(text)
                ),
            }
        }
        for (place, is_hex) in &mut self.binary {
            let Some(text) = text(*place) else { continue };
            match (binary::from_hex(text), *is_hex) {
                (Some(bytes), None | Some(true)) => {
                    let mut base64 = String::new();
                    binary::write(&bytes, &mut base64);
                    respelt.push((*place, base64));
                    *is_hex = Some(true);
                }
                (None, Some(true)) => bail!(
                    "{} is not in hex, as its column's first value was\nhint: write them all alike",
                    excerpt(text)
                ),
                _ => *is_hex = Some(false),
            }
        }
        Ok(Some(respelt))
    }
}
