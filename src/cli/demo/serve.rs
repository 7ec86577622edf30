//! `zipper demo --serve`: the service and its web page, on the made-up shop.

use std::io::Read;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::shop::{CUSTOMERS, Shop};
use super::{Source, say};
use crate::app::App;
use crate::app::service::Service;
use crate::config::{Config, Secret};
use crate::model::time::{DAY, SECOND, Zone, now};
use crate::proto::Grain;
use crate::server::Server;

const DAYS_OF_HISTORY: i64 = 13;

pub fn run(mut config: Config, source: Source) -> Result<()> {
    config.tables.entry(CUSTOMERS.into()).or_default().grain = Some(Grain::Change);
    if !config.listen.ip().is_loopback() {
        config.access.read_token = Some(new_token()?);
    }
    let app = Arc::new(App::open_service(Arc::new(config))?);
    let server = Server::start(&app, app.node.config.listen)?;
    let mut address = server.address;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let served = std::thread::scope(|scope| {
        let trading = scope.spawn(|| {
            let traded = trade(&app, source, &format!("http://{address}/"));
            app.stop();
            traded
        });
        let served = Service::run(&app, false);
        app.stop();
        served.and(trading.join().map_err(|_| anyhow!("the made-up shop panicked"))?)
    });
    server.stop();
    served
}

fn new_token() -> Result<Secret> {
    let mut bytes = [0; 24];
    std::fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes).as_str().into())
}

/// Publishes the shop's past, says where to look once that is in, and goes on until stopped.
fn trade(app: &App, source: Source, url: &str) -> Result<()> {
    let today = now() / DAY * DAY;
    let incident = today - 2 * DAY + (14 * 3600 + 2 * 60 + 17) * SECOND;
    let mut shop = Shop::new(source);
    shop.trade_between(today - DAYS_OF_HISTORY * DAY, incident)?;
    shop.forget_the_where(incident)?;
    shop.trade_between(incident, now())?;
    shop.source.publisher.flush()?;

    let consumed = || app.node.catalog().progress.outcomes.iter().map(|it| it.count).sum::<u64>();
    while consumed() < shop.changes && !app.is_ending() {
        std::thread::sleep(Duration::from_millis(50));
    }
    say(&format!(
        "A made-up shop has been trading for two weeks, and still is. On {}, someone ran an\n\
         UPDATE without WHERE on {CUSTOMERS}. Find it, and see what a rewind would do:\n\n  {url}\n",
        Zone::UTC.day_of(incident)
    ))?;
    if let Some(token) = &app.node.config.access.read_token {
        say(&format!("The page will ask for this token, made for this run: {}\n", token.reveal()))?;
    }
    say("Ctrl-C stops it.")?;
    while !app.is_ending() {
        std::thread::sleep(Duration::from_secs(2));
        shop.act(now() / SECOND * SECOND)?;
        shop.source.publisher.flush()?;
    }
    Ok(())
}
