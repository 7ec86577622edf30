//! Instants, days, and the zone that turns one into the other.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, bail};
use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

/// Microseconds since 1970 in UTC.
pub type Micros = i64;

pub const SECOND: Micros = 1_000_000;
pub const DAY: Micros = 86_400 * SECOND;
/// 1970-01-01 as a Julian day, by which an INT96 counts.
pub const JULIAN_EPOCH: i64 = 2_440_588;
/// Where an open version ends: 9999-12-31T00:00:00Z.
pub const FOREVER: Micros = Day::OPEN.0 as Micros * DAY;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

pub fn now() -> Micros {
    Timestamp::now().as_microsecond()
}

fn timestamp(time: Micros) -> Timestamp {
    let nearest = if time < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_microsecond(time).unwrap_or(nearest)
}

fn civil(time: Micros) -> DateTime {
    EPOCH.saturating_add(SignedDuration::from_micros(time))
}

/// Prints an instant as RFC 3339 in UTC.
#[derive(Clone, Copy)]
pub struct Utc(pub Micros);

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}Z", civil(self.0))
    }
}

/// Days since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Day(pub i32);

impl Day {
    /// Where an open version ends: 9999-12-31.
    pub const OPEN: Day = Day(2_932_896);

    pub fn date(self) -> Date {
        civil(Micros::from(self.0).saturating_mul(DAY)).date()
    }
}

impl From<Date> for Day {
    fn from(date: Date) -> Day {
        Day((date.duration_since(EPOCH.date()).as_secs() / 86_400) as i32)
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.date(), f)
    }
}

#[derive(Clone, Debug)]
pub struct Zone {
    rules: TimeZone,
    /// The offset, if it never changes.
    fixed: Option<Micros>,
}

impl Zone {
    pub const UTC: Zone = Zone { rules: TimeZone::UTC, fixed: Some(0) };

    /// From an IANA name or an offset such as `+08:00`.
    pub fn named(name: &str) -> anyhow::Result<Zone> {
        let rules = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name).ok();
        let rules = rules.with_context(|| {
            format!("unknown time zone {name:?}: use a name such as Asia/Shanghai, or +08:00")
        })?;
        let fixed = rules.to_fixed_offset().ok().map(micros_of);
        Ok(Zone { rules, fixed })
    }

    /// Whether two names mean one zone, as `utc` and `UTC` do.
    pub fn same(a: &str, b: &str) -> bool {
        let fixed = |name| Zone::named(name).ok().and_then(|zone| zone.fixed);
        a.eq_ignore_ascii_case(b) || fixed(a).is_some_and(|offset| Some(offset) == fixed(b))
    }

    #[inline]
    pub fn day_of(&self, time: Micros) -> Day {
        Day(time.saturating_add(self.offset_at(time)).div_euclid(DAY) as i32)
    }

    #[inline]
    pub fn offset_at(&self, time: Micros) -> Micros {
        self.fixed.unwrap_or_else(|| micros_of(self.rules.to_offset(timestamp(time))))
    }

    /// An instant as its clocks show it, with their offset.
    pub fn show(&self, time: Micros) -> String {
        match self.rules.to_offset(timestamp(time)) {
            Offset::UTC => Utc(time).to_string(),
            offset => timestamp(time).display_with_offset(offset).to_string(),
        }
    }

    /// The instant at which the zone's clocks show `wall`: the earlier one, if they show it twice.
    pub fn instant(&self, wall: DateTime) -> Micros {
        let as_if_utc = wall.duration_since(EPOCH).as_micros() as Micros;
        self.rules.to_timestamp(wall).map_or(as_if_utc, Timestamp::as_microsecond)
    }

    pub fn start_of(&self, day: Day) -> Micros {
        self.instant(day.date().at(0, 0, 0, 0))
    }

    /// The day's last microsecond.
    pub fn end_of(&self, day: Day) -> Micros {
        self.start_of(Day(day.0 + 1)) - 1
    }
}

fn micros_of(offset: Offset) -> Micros {
    Micros::from(offset.seconds()) * SECOND
}

/// A time as a person gives it. What it means depends on the table's zone.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Moment {
    Day(Day),
    Wall(DateTime),
    Instant(Micros),
}

impl Moment {
    pub fn start(self, zone: &Zone) -> Micros {
        match self {
            Moment::Day(day) => zone.start_of(day),
            Moment::Wall(wall) => zone.instant(wall),
            Moment::Instant(time) => time,
        }
    }

    pub fn end(self, zone: &Zone) -> Micros {
        match self {
            Moment::Day(day) => zone.end_of(day),
            _ => self.start(zone),
        }
    }
}

impl FromStr for Moment {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Moment> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("now") {
            return Ok(Moment::Instant(now()));
        }
        if let Ok(instant) = text.parse::<Timestamp>() {
            return Ok(Moment::Instant(instant.as_microsecond()));
        }
        if text.len() <= 10 {
            // Only with the year first is the order of month and day certain.
            let year_first = text.bytes().take_while(u8::is_ascii_digit).count() >= 4;
            let slashed = || Date::strptime("%Y-%m-%d", text.replace(['/', '.'], "-"));
            if let (true, Ok(date)) = (year_first, text.parse().or_else(|_| slashed())) {
                return Ok(Moment::Day(date.into()));
            }
        } else if let Ok(wall) = text.parse() {
            return Ok(Moment::Wall(wall));
        }
        bail!(
            "{text:?} is not a date or an instant: write 2024-03-02, 2024-03-02T14:01:59Z, \
             or \"2024-03-02 22:01:59\" for the table's own zone"
        )
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Moment::Day(day) => day.fmt(f),
            Moment::Wall(wall) => wall.fmt(f),
            Moment::Instant(time) => Utc(*time).fmt(f),
        }
    }
}

impl TryFrom<String> for Moment {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Moment> {
        text.parse()
    }
}

impl From<Moment> for String {
    fn from(moment: Moment) -> String {
        moment.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(text: &str, zone: &str) -> String {
        Utc(text.parse::<Moment>().unwrap().end(&Zone::named(zone).unwrap())).to_string()
    }

    #[test]
    fn a_date_ends_in_the_tables_zone() {
        for spelling in ["2024-03-02", "20240302", "2024/3/2", "2024.03.02"] {
            assert_eq!(end(spelling, "Asia/Shanghai"), "2024-03-02T15:59:59.999999Z");
        }
        assert_eq!(end("2024-03-02 22:00", "+08:00"), "2024-03-02T14:00:00Z");
        assert_eq!(end("2024-03-02T22:00:00+01:00", "+08:00"), "2024-03-02T21:00:00Z");
    }

    #[test]
    fn a_day_whose_midnight_is_skipped_starts_at_one() {
        let zone = Zone::named("America/Sao_Paulo").unwrap();
        let day = Day::from(jiff::civil::date(2017, 10, 15));
        assert_eq!(zone.day_of(zone.start_of(day)), day);
        assert_eq!(zone.day_of(zone.start_of(day) - 1), Day(day.0 - 1));
    }

    #[test]
    fn a_date_with_the_year_last_is_refused() {
        assert!("01/02/2024".parse::<Moment>().is_err());
        assert!("01/02/24".parse::<Moment>().is_err());
    }

    #[test]
    fn the_open_end_prints_as_promised() {
        assert_eq!(Day::OPEN.to_string(), "9999-12-31");
        assert_eq!(Utc(FOREVER).to_string(), "9999-12-31T00:00:00Z");
    }
}
