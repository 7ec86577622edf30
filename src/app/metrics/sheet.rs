//! One scrape's figures, on their way to Prometheus's text format.

use anyhow::Result;
use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

#[derive(Default)]
pub struct Sheet(Registry);

impl Sheet {
    pub fn add(&self, collector: impl Collector + 'static) -> Result<()> {
        Ok(self.0.register(Box::new(collector))?)
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> Result<CounterVec> {
        let counters = CounterVec::new(Opts::new(name, help).namespace("zipper"), labels)?;
        self.add(counters.clone()).map(|()| counters)
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        let gauges = GaugeVec::new(Opts::new(name, help).namespace("zipper"), labels)?;
        self.add(gauges.clone()).map(|()| gauges)
    }

    pub fn gauge(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.gauges(name, help, &[])?.with_label_values::<&str>(&[]).set(value);
        Ok(())
    }

    pub fn flag(&self, name: &str, help: &str, value: bool) -> Result<()> {
        self.gauge(name, help, value.into())
    }

    pub fn into_text(self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&self.0.gather())?)
    }
}
