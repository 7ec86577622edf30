//! Dates and times as people and spreadsheets spell them.

use jiff::civil::{Date, Time};
use jiff::fmt::strtime;

use super::temporal::Wall;
use crate::model::excerpt::excerpt;
use crate::model::time::{Day, Micros, SECOND, Zone};

const AMBIGUOUS: &str = "is ambiguous: write the year first and in full, as in 2024-03-02";

/// `None` is an open end: any date in the year 9999, even one such as 9999-99-99.
pub fn parse_day(text: &str) -> Result<Option<Day>, String> {
    match parse(text)? {
        Some(Spelt { time, .. }) if time != Time::midnight() => Err(format!(
            "{} has a time of day, but the table keeps days: write the date alone, or use the \
             change grain",
            excerpt(text)
        )),
        spelt => Ok(spelt.map(|spelt| spelt.date.into())),
    }
}

/// As [`parse_day`], with a time. One with no offset is in `zone`, and a date alone is its start.
pub fn parse_instant(text: &str, zone: &Zone) -> Result<Option<Micros>, String> {
    Ok(parse(text)?.map(|Spelt { date, time, offset }| match offset {
        Some(offset) => Zone::UTC.instant(date.to_datetime(time)) - offset,
        None => zone.instant(date.to_datetime(time)),
    }))
}

/// Which of its first two numbers a date such as 20/06/2020 has for its day.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    DayFirst,
    MonthFirst,
}

/// The orders in which a date that ends with its year can be read. `None` for any other text, and
/// for a date that reads the same both ways.
pub fn orders(text: &str) -> Option<&'static [Order]> {
    let [first, second, year] = numbers(split(text.trim()).0)?;
    Some(match (first, second) {
        _ if first == second || year == 9999 => return None,
        (..=12, ..=12) => &[Order::DayFirst, Order::MonthFirst],
        (_, ..=12) => &[Order::DayFirst],
        (..=12, _) => &[Order::MonthFirst],
        _ => return None,
    })
}

/// Such a date with its year first.
pub fn reorder(text: &str, order: Order) -> Option<String> {
    let (date, clock) = split(text.trim());
    let [first, second, year] = numbers(date)?;
    let (day, month) = if order == Order::DayFirst { (first, second) } else { (second, first) };
    Some(format!("{year:04}-{month:02}-{day:02} {clock}"))
}

fn numbers(date: &str) -> Option<[u16; 3]> {
    let mut words = date.split(['-', '/', '.']).map(str::trim);
    let words = [words.next()?, words.next()?, words.next().filter(|_| words.next().is_none())?];
    let is_shaped = matches!(words.map(str::len), [1 | 2, 1 | 2, 4]);
    let [first, second, year] = words.map(|word| word.parse().ok().filter(|_| is_shaped));
    Some([first?, second?, year?])
}

/// A value of a DATE, DATETIME or TIMESTAMP column, with its offset if it has one.
pub fn wall(text: &str) -> Option<(Wall, Option<Micros>)> {
    let (date, clock) = split(text.trim());
    let (date, (time, offset)) = (calendar_day(date).ok()?, time_and_offset(clock)?);
    let time = time.duration_since(Time::midnight()).as_nanos();
    let wall =
        Wall { date: (date.year(), date.month(), date.day()), time: (time / 1000) as Micros };
    (time % 1000 == 0).then_some((wall, offset))
}

struct Spelt {
    date: Date,
    time: Time,
    offset: Option<Micros>,
}

fn parse(text: &str) -> Result<Option<Spelt>, String> {
    let refuse = |cause: &str| format!("{} {cause}", excerpt(text));
    let (date, clock) = split(text.trim());
    let Some(date) = parse_date(date).map_err(refuse)? else { return Ok(None) };
    let (time, offset) = time_and_offset(clock)
        .ok_or_else(|| refuse("has no valid time: write it as 2024-03-02 14:01:59"))?;
    Ok(Some(Spelt { date, time, offset }))
}

/// Into the date and what follows it.
fn split(text: &str) -> (&str, &str) {
    if let Some(colon) = text.find(':') {
        let date = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
        return (date.trim_end_matches(['T', 't', ' ', ',']), &text[date.len()..]);
    }
    let compact = text.len() == 14 && text.bytes().all(|byte| byte.is_ascii_digit());
    text.split_at(if compact { 8 } else { text.len() })
}

fn words(date: &str) -> Vec<&str> {
    let words = date.split(['-', '/', '.', ' ', ',', '年', '月', '日']).filter(|w| !w.is_empty());
    words.map(|word| if word.eq_ignore_ascii_case("sept") { "sep" } else { word }).collect()
}

fn parse_date(text: &str) -> Result<Option<Date>, &'static str> {
    let is_open = match words(text)[..] {
        [compact] => compact.len() == 8 && compact.starts_with("9999"),
        [first, _, last] => first == "9999" || last == "9999",
        _ => false,
    };
    (!is_open).then(|| calendar_day(text)).transpose()
}

/// The words' lengths pick the format, since `%Y` alone would read 24-03-02 as the year 24.
fn calendar_day(text: &str) -> Result<Date, &'static str> {
    let words = words(text);
    let digits = |word: &&str| word.bytes().all(|b| b.is_ascii_digit()).then_some(word.len());
    let formats: &[&str] = match Vec::from_iter(words.iter().map(digits))[..] {
        [Some(8)] => &["%Y%m%d"],
        [Some(4), Some(1 | 2), Some(1 | 2)] => &["%Y %m %d"],
        [Some(4), None, Some(1 | 2)] => &["%Y %b %d", "%Y %B %d"],
        [Some(1 | 2), None, Some(4)] => &["%d %b %Y", "%d %B %Y"],
        [None, Some(1 | 2), Some(4)] => &["%b %d %Y", "%B %d %Y"],
        [Some(1 | 2), Some(1 | 2), Some(4)] => &["%d %m %Y", "%m %d %Y"],
        [Some(1..=3), Some(1..=4), Some(1..=4)] => return Err(AMBIGUOUS),
        _ => return Err("is not a date: write it as 2024-03-02, and an open end as 9999-12-31"),
    };
    let mut dates = formats.iter().filter_map(|it| Date::strptime(it, words.join(" ")).ok());
    let date = dates.next().ok_or("is not a day of the calendar")?;
    if dates.all(|other| other == date) { Ok(date) } else { Err(AMBIGUOUS) }
}

fn time_and_offset(clock: &str) -> Option<(Time, Option<Micros>)> {
    if clock.is_empty() {
        return Some((Time::midnight(), None));
    }
    let end = clock.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.');
    let (time, suffix) = clock.split_at(end.unwrap_or(clock.len()));
    let time: Time = match time.find(':') {
        Some(1) => format!("0{time}").parse().ok()?,
        _ => time.parse().ok()?,
    };
    let offset = match suffix.trim_start() {
        "" => None,
        "Z" | "z" | "UTC" | "GMT" => Some(0),
        half @ ("AM" | "am" | "PM" | "pm") if (1..=12).contains(&time.hour()) => {
            let hour = time.hour() % 12 + if half.starts_with(['P', 'p']) { 12 } else { 0 };
            return Some((time.with().hour(hour).build().ok()?, None));
        }
        offset => {
            let read = ["%:::z", "%z"].iter().find_map(|form| strtime::parse(form, offset).ok())?;
            Some(Micros::from(read.offset()?.seconds()) * SECOND)
        }
    };
    Some((time, offset))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Utc;

    #[test]
    fn every_spelling_is_one_day() {
        let spellings = "2024-03-02|20240302|2024/3/2|2024.03.02|2024年3月2日|2 Mar 2024|02-MAR-2024|\
                         March 2, 2024| 2024-03-02 |2024-03-02 00:00:00.0|2024/3/2 0:00|\
                         2024-03-02T00:00:00.000000Z|20240302000000|Mar 2 2024 12:00 AM|2024-Mar-2";
        for text in spellings.split('|') {
            assert_eq!(parse_day(text).unwrap().unwrap().to_string(), "2024-03-02", "{text}");
        }
    }

    #[test]
    fn a_date_that_reads_only_one_way_is_read() {
        for text in ["20/06/2020", "6/20/2020", "20.6.2020", "20-06-2020 00:00"] {
            assert_eq!(parse_day(text).unwrap().unwrap().to_string(), "2020-06-20", "{text}");
        }
        assert_eq!(parse_day("7/7/2020").unwrap().unwrap().to_string(), "2020-07-07");
        assert_eq!(orders("20/06/2020 9:00"), Some(&[Order::DayFirst][..]));
        assert_eq!([orders("7/7/2020"), orders("2020/6/1"), orders("1/2/3/2020")], [None; 3]);
    }

    #[test]
    fn the_year_9999_is_open() {
        let spellings = "9999-12-31|99991231|9999-99-99|99999999|9999-01-01|31/12/9999|31 Dec 9999|\
                         9999-12-31 23:59:59|9999-12-30T16:00:00Z|99999999999999";
        for text in spellings.split('|') {
            assert_eq!(parse_day(text), Ok(None), "{text}");
            assert_eq!(parse_instant(text, &Zone::UTC), Ok(None), "{text}");
        }
    }

    #[test]
    fn what_is_uncertain_is_refused_with_its_cause() {
        for (text, cause) in [
            ("01/02/2024", "ambiguous"),
            ("24-03-02", "ambiguous"),
            ("2 Mar 24", "not a date"),
            ("45353", "not a date"),
            ("", "not a date"),
            ("年年ab", "not a date"),
            ("2023-02-29", "calendar"),
            ("0000-00-00", "calendar"),
            ("2024-03-02 08:00:00", "time of day"),
            ("2024-03-02 25:00", "no valid time"),
            ("2024-03-02 00:00 CST", "no valid time"),
        ] {
            assert!(parse_day(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn an_instant_is_in_the_zone_unless_it_has_an_offset() {
        let zone = Zone::named("Asia/Shanghai").unwrap();
        for (text, utc) in [
            ("2024-03-02", "2024-03-01T16:00:00Z"),
            ("2024-03-02 22:01:59.25", "2024-03-02T14:01:59.25Z"),
            ("2024年3月2日 9:01", "2024-03-02T01:01:00Z"),
            ("2 Mar 2024 10:01 PM", "2024-03-02T14:01:00Z"),
            ("20240302220159", "2024-03-02T14:01:59Z"),
            ("2024-03-02T14:01:59Z", "2024-03-02T14:01:59Z"),
            ("2024-03-02 14:01:59 UTC", "2024-03-02T14:01:59Z"),
            ("2024-03-02T14:01:59-03:30", "2024-03-02T17:31:59Z"),
            ("2024-03-02 14:01:59 +0530", "2024-03-02T08:31:59Z"),
            ("2 Sept 2024 8:00", "2024-09-02T00:00:00Z"),
            ("2024-03-02 14:01:59+01", "2024-03-02T13:01:59Z"),
        ] {
            assert_eq!(
                Utc(parse_instant(text, &zone).unwrap().unwrap()).to_string(),
                utc,
                "{text}"
            );
        }
    }
}
