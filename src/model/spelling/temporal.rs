//! Dates and times, including those that only MySQL allows: zero dates, and TIME past 24 hours.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};

use crate::model::time::{Micros, SECOND, Zone};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const MINUTE: Micros = 60 * SECOND;
const HOUR: Micros = 60 * MINUTE;

/// What a calendar and a clock show. The month and the day may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wall {
    pub date: (i16, i8, i8),
    /// Since midnight.
    pub time: Micros,
}

impl Wall {
    /// Reads a date that starts with its year, then perhaps a time, then perhaps an offset.
    pub fn parse(text: &str) -> Option<(Wall, Option<Micros>)> {
        let mut text = Scanner(text.trim().as_bytes());
        let year = text.number(4, 4)?;
        let separator = text.eat(b"-/.");
        let least = if separator.is_some() { 1 } else { 2 };
        let month = text.number(least, 2).filter(|&month| month <= 12)?;
        (text.eat(b"-/.") == separator).then_some(())?;
        let day = text.number(least, 2).filter(|&day| day <= 31)?;
        let parted = text.eat(b" Tt").is_some();
        let time = if parted && text.0.contains(&b':') {
            text.clock(2).filter(|&time| time < 24 * HOUR)?
        } else if separator.is_none() && (parted || text.0.len() >= 6) {
            let (hour, minute, second) = (text.below(24)?, text.below(60)?, text.below(60)?);
            hour * HOUR + minute * MINUTE + second * SECOND + text.fraction()?
        } else {
            0
        };
        text.eat(b" ");
        let offset = match text.eat(b"Zz+-") {
            None => None,
            Some(b'Z' | b'z') => Some(0),
            Some(sign) => {
                let hours = text.below(24)?;
                let minutes = if text.0.is_empty() { 0 } else { text.skip(b":").below(60)? };
                Some((hours * HOUR + minutes * MINUTE) * if sign == b'-' { -1 } else { 1 })
            }
        };
        let date = (year as i16, month as i8, day as i8);
        text.0.is_empty().then_some((Wall { date, time }, offset))
    }

    pub fn from_epoch(time: Micros) -> Option<Wall> {
        let wall = EPOCH.checked_add(SignedDuration::from_micros(time)).ok()?;
        let date = (wall.year(), wall.month(), wall.day());
        (date.0 >= 0).then_some(Wall { date, time: time.rem_euclid(24 * HOUR) })
    }

    /// From Debezium's structured dates and timestamps.
    pub fn from_members(json: &str) -> Option<(Wall, Option<Micros>)> {
        let parts: Parts = serde_json::from_str(json).ok()?;
        let (year, month, day) = (parts.year?, parts.month?, parts.day?);
        let time = parts.time().filter(|time| (0..24 * HOUR).contains(time))?;
        let offset = parts.offset_seconds.map(|seconds| Micros::from(seconds) * SECOND);
        let wall = Wall { date: (year as i16, month as i8, day as i8), time };
        (year <= 9999 && month <= 12 && day <= 31).then_some((wall, offset))
    }

    pub fn has_zero_part(self) -> bool {
        self.date.1 == 0 || self.date.2 == 0
    }

    /// `None` for a date that no calendar has.
    pub fn civil(self) -> Option<DateTime> {
        let date = Date::new(self.date.0, self.date.1, self.date.2).ok()?;
        date.at(0, 0, 0, 0).checked_add(SignedDuration::from_micros(self.time)).ok()
    }

    /// The same instant on UTC's clocks. `zone` applies if there is no `offset`.
    pub fn in_utc(self, offset: Option<Micros>, zone: &Zone) -> Option<Wall> {
        let civil = self.civil()?;
        Wall::from_epoch(match offset {
            Some(offset) => civil.duration_since(EPOCH).as_micros() as Micros - offset,
            None => zone.instant(civil),
        })
    }

    /// What a zone's clocks show when UTC's show this.
    pub fn in_zone(self, zone: &Zone) -> Option<Wall> {
        let time = self.civil()?.duration_since(EPOCH).as_micros() as Micros;
        Wall::from_epoch(time + zone.offset_at(time))
    }

    pub fn write_date(self, out: &mut String) {
        pad(self.date.0 as u64, 4, out);
        for part in [self.date.1, self.date.2] {
            out.push('-');
            pad(part as u64, 2, out);
        }
    }

    pub fn write(self, separator: char, precision: u32, out: &mut String) {
        self.write_date(out);
        out.push(separator);
        write_time(self.time, precision, out);
    }
}

/// Reads a TIME, which is a signed length of time.
pub fn parse_time(text: &str) -> Option<Micros> {
    let mut text = Scanner(text.trim().as_bytes());
    let sign = if text.eat(b"-").is_some() { -1 } else { 1 };
    let time = text.clock(3)?;
    text.skip(b"Z").0.is_empty().then_some(sign * time)
}

/// From Debezium's structured times and durations.
pub fn time_from_members(json: &str) -> Option<Micros> {
    serde_json::from_str::<Parts>(json).ok().filter(|parts| parts.year.is_none())?.time()
}

/// Writes at least `precision` fraction digits, and more if the value has them.
pub fn write_time(time: Micros, precision: u32, out: &mut String) {
    if time < 0 {
        out.push('-');
    }
    let (seconds, fraction) = (time.unsigned_abs() / 1_000_000, time.unsigned_abs() % 1_000_000);
    pad(seconds / 3600, 2, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(':');
        pad(part, 2, out);
    }
    let holds = |digits: &u32| *digits >= precision && fraction % 10u64.pow(6 - digits) == 0;
    let digits = [precision.min(6), 3].into_iter().find(holds).unwrap_or(6);
    if digits > 0 {
        out.push('.');
        pad(fraction / 10u64.pow(6 - digits), digits as usize, out);
    }
}

pub fn pad(number: u64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    out.extend((digits.len()..width).map(|_| '0'));
    out.push_str(digits);
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parts {
    year: Option<u16>,
    month: Option<u8>,
    day: Option<u8>,
    days: Option<i16>,
    #[serde(alias = "hours")]
    hour: Option<i32>,
    #[serde(alias = "minutes")]
    minute: Option<i32>,
    #[serde(alias = "seconds")]
    second: Option<i32>,
    nanos: Option<i32>,
    picoseconds: Option<i64>,
    offset_seconds: Option<i32>,
}

impl Parts {
    fn time(&self) -> Option<Micros> {
        let part = |part: Option<i32>| Micros::from(part.unwrap_or(0));
        // An object with neither is not one of Debezium's.
        (self.year.is_some() || self.hour.is_some()).then_some(())?;
        let hours = Micros::from(self.days.unwrap_or(0)) * 24 + part(self.hour);
        let fraction = self.picoseconds.map_or(part(self.nanos) / 1000, |picos| picos / 1_000_000);
        Some(hours * HOUR + part(self.minute) * MINUTE + part(self.second) * SECOND + fraction)
    }
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        any_of.contains(self.0.first()?).then(|| self.0.split_off_first().copied())?
    }

    fn skip(&mut self, any_of: &[u8]) -> &mut Self {
        self.eat(any_of);
        self
    }

    fn number(&mut self, least: usize, most: usize) -> Option<i64> {
        let length = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.0.split_off(..length).filter(|_| length >= least)?;
        Some(digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')))
    }

    fn below(&mut self, limit: i64) -> Option<i64> {
        self.number(2, 2).filter(|&number| number < limit)
    }

    fn clock(&mut self, hour_digits: usize) -> Option<Micros> {
        let hours = self.number(1, hour_digits)?;
        self.eat(b":")?;
        let time = hours * HOUR + self.below(60)? * MINUTE;
        match self.eat(b":") {
            Some(_) => Some(time + self.below(60)? * SECOND + self.fraction()?),
            None => Some(time),
        }
    }

    /// Refuses digits past the sixth that are not 0, as no MySQL type holds them.
    fn fraction(&mut self) -> Option<Micros> {
        if self.eat(b".").is_none() {
            return Some(0);
        }
        let before = self.0.len();
        let digits = self.number(1, 9)?;
        let nanos = digits * 10i64.pow(9 - (before - self.0.len()) as u32);
        (nanos % 1000 == 0).then_some(nanos / 1000)
    }
}
