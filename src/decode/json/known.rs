//! Recognises the long objects that every record of a table repeats, without parsing them again.

/// Texts that are known to be sound JSON objects.
#[derive(Clone)]
pub struct Known {
    /// In byte order, each with a number that is never given to another text.
    texts: Vec<(Box<[u8]>, u64)>,
    latest: usize,
    numbered: u64,
    bytes: usize,
    budget: usize,
}

impl Known {
    /// Keeps insertion into the sorted list cheap.
    const MOST: usize = 1 << 14;

    pub fn new(budget: usize) -> Known {
        Known { texts: Vec::new(), latest: 0, numbered: 0, bytes: 0, budget }
    }

    /// The length and the number of the known text that `rest` starts with.
    #[inline]
    pub fn find(&mut self, rest: &[u8]) -> Option<(usize, u64)> {
        if !rest.starts_with(&self.texts.get(self.latest)?.0) {
            // No whole object is the start of another, so there is only one candidate.
            self.latest = self.place(rest).checked_sub(1)?;
            rest.starts_with(&self.texts[self.latest].0).then_some(())?;
        }
        let (text, number) = &self.texts[self.latest];
        Some((text.len(), *number))
    }

    pub fn add(&mut self, text: &[u8]) -> u64 {
        self.numbered += 1;
        if text.len() > self.budget {
            return self.numbered;
        }
        // At random, so that a cycle of tables just over the budget still mostly hits.
        while self.bytes + text.len() > self.budget || self.texts.len() == Self::MOST {
            self.bytes -= self.texts.remove(fastrand::usize(..self.texts.len())).0.len();
        }
        self.bytes += text.len();
        self.latest = self.place(text);
        self.texts.insert(self.latest, (text.into(), self.numbered));
        self.numbered
    }

    fn place(&self, text: &[u8]) -> usize {
        self.texts.partition_point(|(known, _)| **known <= *text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_record_starts_with_and_stays_within_its_budget() {
        let mut known = Known::new(100);
        let numbers =
            ["{\"b\":1}", "{\"a\":1}", "{\"b\":12}"].map(|text| known.add(text.as_bytes()));
        assert_eq!(known.find(b"{\"b\":1},\"payload\""), Some((7, numbers[0])));
        assert_eq!(known.find(b"{\"b\":12}}"), Some((8, numbers[2])));
        assert_eq!(known.find(b"{\"b\":13}"), None);
        (0..100).for_each(|n| _ = known.add(format!("{{\"c\":{n}}}").as_bytes()));
        assert!(known.texts.iter().map(|(text, _)| text.len()).sum::<usize>() <= 100);
        assert!(known.find(b"{\"c\":99}").is_some());
    }
}
