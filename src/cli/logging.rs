//! The log, on stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::config::LogFormat;

/// The log starts before the configuration has been read, and is text until then.
static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn start() {
    let levels =
        EnvFilter::try_from_env("ZIPPER_LOG").unwrap_or_else(|_| "warn,zipper=info".into());
    let lines =
        || fmt::layer().with_target(false).with_writer(io::stderr).log_internal_errors(false);
    let when_json = |is: bool| dynamic_filter_fn(move |_, _| IS_JSON.load(Ordering::Relaxed) == is);
    let text = lines().with_ansi(io::stderr().is_terminal()).with_filter(when_json(false));
    let json = lines().json().flatten_event(true).with_filter(when_json(true));
    tracing_subscriber::registry().with(text.and_then(json)).with(levels).init();
}

pub fn switch_to(format: LogFormat) {
    IS_JSON.store(format == LogFormat::Json, Ordering::Relaxed);
}

/// Says why the process ends, in a form that whatever reads the log can read.
pub fn last_words(error: impl Display) {
    if IS_JSON.load(Ordering::Relaxed) && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error}");
    } else {
        let _ = writeln!(io::stderr(), "error: {error}");
    }
}
