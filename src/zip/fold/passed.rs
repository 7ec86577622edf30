//! A state of a row on its way from one of its table's names to the next.
//!
//! ```text
//! the giver's columns   id 7    city Oslo    old 1
//! the heir's            id 7    tier absent  city Oslo
//! ```

use crate::catalog::columns::Era;
use crate::model::change::Op;
use crate::model::row::Row;
use crate::zip::damage::Damage;
use crate::zip::overlay::Overlay;
use crate::zip::visibility::Moment;

#[derive(Clone)]
pub struct Passed {
    pub moment: Moment,
    pub era: Era,
    /// Both of the source's row.
    pub op: Op,
    pub row: Row,
    pub overlay: Option<Overlay>,
    pub damage: Option<Box<Damage>>,
}

impl Passed {
    /// From the giver's columns to the heir's.
    pub fn translate(&mut self, columns: &[(usize, usize)], width: usize) {
        for given in self.rows() {
            let mut row = Row::default();
            row.reset(width);
            // Two of the giver's columns may become one.
            let sent = columns.iter().filter(|&&(from, _)| !given.is_absent(from));
            sent.for_each(|&(from, to)| row.set(to, given.get(from)));
            *given = row;
        }
        let Some(Damage { hit, since, .. }) = self.damage.as_deref_mut() else { return };
        for given in [Some(hit), since.as_mut().map(|it| &mut it.1)].into_iter().flatten() {
            let mut own = vec![false; width];
            columns.iter().for_each(|&(from, to)| own[to] |= given.get(from) == Some(&true));
            *given = own;
        }
    }

    pub fn rows(&mut self) -> impl Iterator<Item = &mut Row> {
        let shown = self.overlay.as_mut().and_then(|it| it.shown.as_mut());
        let left = self.damage.as_mut().and_then(|it| it.left.as_mut());
        [(!self.op.removes()).then_some(&mut self.row), shown, left].into_iter().flatten()
    }
}
