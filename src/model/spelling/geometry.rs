//! Geometries in MySQL's own form: a little-endian SRID, then well-known binary (WKB).

use super::{binary, number};

const SHAPES: [&str; 7] = [
    "POINT",
    "LINESTRING",
    "POLYGON",
    "MULTIPOINT",
    "MULTILINESTRING",
    "MULTIPOLYGON",
    "GEOMETRYCOLLECTION",
];
const MAX_DEPTH: u32 = 32;

/// From Debezium's `{"wkb": …, "srid": …}`.
pub fn from_members(json: &str) -> Option<Vec<u8>> {
    #[derive(serde::Deserialize)]
    struct Members {
        wkb: String,
        srid: Option<i64>,
    }
    let Members { wkb, srid } = serde_json::from_str(json).ok()?;
    Some([&(srid.unwrap_or(0) as u32).to_le_bytes()[..], &binary::from_base64(&wkb)?].concat())
}

/// From well-known text, which has no SRID.
pub fn from_wkt(text: &str) -> Option<Vec<u8>> {
    let mut wkt = Wkt { rest: text, out: vec![0; 4] };
    wkt.tagged(0)?;
    wkt.rest.trim().is_empty().then_some(wkt.out)
}

/// Whether two canonical texts are one shape, of which one has lost its SRID.
pub fn same_but_for_srid(a: &str, b: &str) -> bool {
    let (Some(a), Some(b)) = (binary::from_base64(a), binary::from_base64(b)) else { return false };
    a.get(4..) == b.get(4..) && (a.starts_with(&[0; 4]) || b.starts_with(&[0; 4]))
}

struct Wkt<'a> {
    rest: &'a str,
    out: Vec<u8>,
}

impl<'a> Wkt<'a> {
    fn eat(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(token)?;
        Some(())
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let word;
        (word, self.rest) = rest.split_at(rest.find([' ', '(', ')', ',']).unwrap_or(rest.len()));
        word
    }

    fn tagged(&mut self, depth: u32) -> Option<()> {
        let name = self.word();
        let shape = SHAPES.iter().position(|shape| shape.eq_ignore_ascii_case(name))?;
        (depth < MAX_DEPTH).then_some(())?;
        self.shape(shape as u32 + 1, depth)
    }

    fn shape(&mut self, code: u32, depth: u32) -> Option<()> {
        self.out.push(1);
        self.out.extend(code.to_le_bytes());
        match code {
            1 => {
                // The points of a MULTIPOINT may come without brackets.
                let bracketed = self.eat("(").is_some();
                self.point()?;
                if bracketed { self.eat(")") } else { Some(()) }
            }
            2 => self.list(&Self::point),
            3 => self.list(&|wkt| wkt.list(&Self::point)),
            4..=6 => self.list(&|wkt| wkt.shape(code - 3, depth)),
            _ => self.list(&|wkt| wkt.tagged(depth + 1)),
        }
    }

    fn point(&mut self) -> Option<()> {
        for _ in 0..2 {
            let coordinate = number::double(self.word())?;
            self.out.extend(coordinate.to_le_bytes());
        }
        Some(())
    }

    fn list(&mut self, item: &dyn Fn(&mut Self) -> Option<()>) -> Option<()> {
        let count_at = self.out.len();
        self.out.extend([0; 4]);
        if self.eat("EMPTY").is_some() {
            return Some(());
        }
        self.eat("(")?;
        let mut count = 0u32;
        while self.eat(")").is_none() {
            if count > 0 {
                self.eat(",")?;
            }
            item(self)?;
            count += 1;
        }
        self.out[count_at..count_at + 4].copy_from_slice(&count.to_le_bytes());
        Some(())
    }
}
