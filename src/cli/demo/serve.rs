//! `zipper demo --serve`: the service and its web page, on the made-up shop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::narration::{quoted, say};
use super::shop::{CUSTOMERS, Shop};
use super::source::Source;
use crate::cli::terminal::is_watched;
use crate::config::Config;
use crate::model::time::{DAY, SECOND, Zone, now};
use crate::proto::Grain;
use crate::server::Server;
use crate::service::Instance;
use crate::service::run::Service;

const DAYS_OF_HISTORY: i64 = 13;

pub fn run(mut config: Config, source: Source) -> Result<()> {
    config.tables.entry(CUSTOMERS.into()).or_default().grain = Some(Grain::Change);
    let instance = Arc::new(Instance::open_service(Arc::new(config))?);
    let server = Server::start(&instance)?;
    let way_in = match is_watched(&std::io::stdout()) {
        true => server.entrance.link(),
        false => {
            let data_dir = std::path::absolute(&instance.node.config.data_dir)?;
            let (url, data_dir) = (server.entrance.url(), quoted(&data_dir.to_string_lossy()));
            format!("{url} by the link that `zipper --data-dir {data_dir} page` prints")
        }
    };
    let served = std::thread::scope(|scope| {
        let trading = scope.spawn(|| {
            let traded = trade(&instance, source, &way_in);
            instance.stop();
            traded
        });
        let served = Service::run(&instance, false);
        instance.stop();
        served.and(trading.join().map_err(|_| anyhow!("the made-up shop panicked"))?)
    });
    server.stop();
    served
}

/// Publishes the shop's past, says where to look once that is in, and goes on until stopped.
fn trade(instance: &Instance, source: Source, way_in: &str) -> Result<()> {
    let today = now() / DAY * DAY;
    let incident = today - 2 * DAY + (14 * 3600 + 2 * 60 + 17) * SECOND;
    let mut shop = Shop::new(source);
    shop.trade_between(today - DAYS_OF_HISTORY * DAY, incident)?;
    shop.forget_the_where(incident)?;
    shop.trade_between(incident, now())?;
    shop.source.publisher.flush()?;

    let consumed =
        || instance.node.catalog().progress.outcomes.iter().map(|it| it.count).sum::<u64>();
    while consumed() < shop.changes && !instance.is_ending() {
        std::thread::sleep(Duration::from_millis(50));
    }
    say(&format!(
        "A made-up shop has been trading for two weeks, and still is. On {}, someone ran an\n\
         UPDATE without WHERE on {CUSTOMERS}. Find its transaction on the page, paste the\n\
         `zipper revert` that the page offers into another terminal, and watch the history mend:\n\n  {way_in}\n",
        Zone::UTC.day_of(incident)
    ))?;
    say("Ctrl-C stops it.")?;
    while !instance.is_ending() {
        std::thread::sleep(Duration::from_secs(2));
        shop.act(now() / SECOND * SECOND)?;
        shop.source.publisher.flush()?;
    }
    Ok(())
}
