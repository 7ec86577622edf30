use std::fs::{self, File};
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use super::paste;
use crate::browser::Browser;
use crate::common::{Home, eventually};

struct Demo(Child);

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn the_demos_bad_update_is_found_by_following_the_flags_and_reverted_by_pasting() {
    let Some(mut page) = Browser::start() else { return };
    let home = Home::new();
    let mut command = home.command("demo --serve --listen 127.0.0.1:0");
    command.stdout(File::create(home.path("out")).unwrap());
    let mut demo = Demo(command.stderr(File::create(home.path("log")).unwrap()).spawn().unwrap());
    eventually("the demo's URL", || {
        assert!(demo.0.try_wait().unwrap().is_none(), "{:?}", fs::read_to_string(home.path("log")));
        fs::read_to_string(home.path("out")).unwrap().contains("http://").then_some(())
    });
    let link = home.ok("--data-dir zipper-demo page");
    let (link, token) = (link.trim(), link.trim().split_once("#token=").unwrap().1);
    for output in ["out", "log"] {
        assert!(!fs::read_to_string(home.path(output)).unwrap().contains(token), "{output}");
    }

    page.open(link);
    page.shows("#verdict.good", "Every table is live");
    assert_eq!(page.texts("#tables bdi"), ["shop.customers", "shop.orders", "shop.products"]);
    for chart in 1..=3 {
        page.click(&format!(".panel:nth-child({chart}) .flag"), "mostly balance");
    }
    page.shows(".columns", "Columns hit, 14:02");
    assert_eq!(page.texts("pre")[0], "UPDATE customers SET balance = 0");
    page.click(".transaction a", "Plan its revert");
    let balances = |wanted: &str| {
        let rows = home.rows("--data-dir zipper-demo query shop.customers --as-of now");
        rows.iter().filter(|row| row["balance"] == wanted).count()
    };
    assert!(balances("0.00") > 1000);
    paste(&page.commands("#revert")[0]);
    assert_eq!(balances("0.00"), 0);
    page.shows("#revert .good", "Reverted");
    page.until("all('.flag.good').length === 3");

    let records = page.texts("#service dd").swap_remove(0);
    page.until(&format!("words(find('#service dd')) !== '{records}'"));
    kill_process(Pid::from_child(&demo.0), Signal::INT).unwrap();
    assert!(demo.0.wait().unwrap().success());
}
