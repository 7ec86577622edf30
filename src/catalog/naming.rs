//! Which table a source table's changes go to.

use std::sync::LazyLock;

use regex::Regex;

use crate::config::Config;

/// The table that this one is a working copy of, if gh-ost or pt-online-schema-change made it.
pub fn shadowed_table(source: &str) -> Option<String> {
    static SHADOW: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([^.]*)\._+(.+?)_(gho|ghc|ghk|(\d{14}_)?del|new|old)$")
            .expect("a valid pattern")
    });
    SHADOW.captures(source).map(|found| format!("{}.{}", &found[1], &found[2]))
}

/// A source table's name, after its connector's or its topic's if some `sources` asks for that.
pub fn qualified(config: &Config, feeder: Option<&str>, source: &str) -> String {
    let mut patterns = config.tables.values().filter_map(|table| table.sources.as_ref());
    let long = feeder.map(|feeder| format!("{feeder}:{source}"));
    let long = long.filter(|long| patterns.any(|it| it.matches(long) && !it.matches(source)));
    long.unwrap_or_else(|| source.into())
}

/// `None` if the configuration leaves the source out.
pub fn table_for(config: &Config, source: &str) -> Option<String> {
    let history = &config.history;
    if history.exclude_tables.iter().any(|pattern| pattern.matches(source)) {
        return None;
    }
    if config.tables.contains_key(source) {
        return Some(source.into());
    }
    if shadowed_table(source).is_some() {
        return None;
    }
    let mut merged = config.tables.iter();
    let merged =
        merged.find(|(_, table)| table.sources.iter().any(|pattern| pattern.matches(source)));
    let included = history.include_tables.is_empty()
        || history.include_tables.iter().any(|pattern| pattern.matches(source));
    merged.map(|(name, _)| name.clone()).or(included.then(|| source.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_merge_and_shadows_stay_out() {
        let text = r"
            [history]
            include_tables = ['shop\..*']
            exclude_tables = ['.*\.tmp_.*']
            [tables.'all.users']
            sources = 'shop_\d+\.users_\d+'
            [tables.'shop._odd_new']";
        let config = Config::parse(text, &|_| None).unwrap();
        let table = |source| table_for(&config, source);
        assert_eq!(table("shop_1.users_22").as_deref(), Some("all.users"));
        assert_eq!(table("shop.orders").as_deref(), Some("shop.orders"));
        assert_eq!(table("shop._odd_new").as_deref(), Some("shop._odd_new"));
        for left_out in
            ["shop_1.users_2_bak", "shop.tmp_a", "shop._orders_gho", "shop.__orders_new"]
        {
            assert_eq!(table(left_out), None, "{left_out}");
        }
        assert_eq!(shadowed_table("shop._a_b_20240302101010_del").as_deref(), Some("shop.a_b"));
    }
}
