//! Data directories and backups that releases wrote, which every later build must open.

mod aged;
mod eventful;

use std::fs;

use crate::common::{Home, data};
use crate::rig::{copy, files};

/// A copy of a saved directory, and then one that is restored from its backup.
fn opened(name: &str, config: &str) -> [Home; 2] {
    let homes = [(); 2].map(|()| Home::with_config(config));
    homes.iter().for_each(|home| copy(&data(name), &home.path("")));
    fs::remove_dir_all(homes[1].path("zipper-data")).unwrap();
    homes[1].ok("restore --from backup");
    homes
}

fn histories(home: &Home, tables: &str) -> String {
    tables.split(' ').map(|table| home.ok(&format!("query db.{table} --format csv"))).collect()
}

fn text(home: &Home, name: &str) -> String {
    fs::read_to_string(home.path(name)).unwrap()
}

/// Puts it in `tests/data`, under its format's number.
fn keep(home: &Home, name: &str) {
    let format = text(home, "zipper-data/FORMAT");
    let saved = data(&format!("format-{}-{name}", format.trim().trim_start_matches("zipper ")));
    let _ = fs::remove_dir_all(&saved);
    copy(&home.path(""), &saved);
    let _ = fs::remove_dir_all(saved.join("zipper-data/control"));
    // RocksDB needs none of its own logs, which name the machine's paths.
    for file in files(&saved) {
        let name = file.file_name().unwrap().to_str().unwrap();
        if ["LOG", "LOCK", "OPTIONS", "events", "zipper.toml"].iter().any(|n| name.starts_with(n)) {
            fs::remove_file(saved.join(file)).unwrap();
        }
    }
}
