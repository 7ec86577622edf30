//! Stores that treat a conditional create as Aliyun OSS and Tencent COS are said to. A mock decides
//! each PUT, and a real S3 server holds the objects.

use std::sync::Arc;

use object_store::ObjectStoreExt;
use object_store::path::Path;
use zipper::source::kafka::embedded::Embedded;

use crate::common::relay::Relay;
use crate::common::s3::{self, BUCKET, S3, block_on};
use crate::common::{Home, lines};
use crate::rig::{day, says, table, three_days};

#[derive(Clone, Copy)]
struct Ways {
    /// Otherwise it ignores it.
    rejects_if_none_match: bool,
    header: &'static str,
}

const OSS: Ways = Ways { rejects_if_none_match: true, header: "x-oss-forbid-overwrite: true" };
const COS: Ways = Ways { rejects_if_none_match: false, header: "x-cos-forbid-overwrite: true" };

fn mock(s3: &S3, ways: Ways) -> Relay {
    let (relay, store) = (Relay::to(&s3.endpoint), Arc::new(s3.store()));
    relay.set(move |mut request| {
        if !request.is("PUT", "") || request.is("PUT", "x-amz-copy-source") {
            return request.pass();
        }
        let path = Path::from_url_path(&request.path()[BUCKET.len() + 1..]).unwrap();
        if ways.rejects_if_none_match && request.is("PUT", "if-none-match: *") {
            request.answer(400, "<Error><Code>NotImplemented</Code></Error>");
        } else if request.is("PUT", ways.header) && block_on(store.head(&path)).is_ok() {
            request.answer(409, "<Error><Code>FileAlreadyExists</Code></Error>");
        } else {
            block_on(store.put(&path, request.take_body().into())).unwrap();
            request.answer(200, "");
        }
    });
    relay
}

fn config(relay: &Relay, url: &str) -> String {
    let options = s3::options(&relay.endpoint);
    format!("backup = {{ url = '{url}', options = {options} }}\nexport.options = {options}")
}

#[test]
fn each_store_is_fenced_in_its_own_way_or_refused() {
    let Some(s3) = S3::start() else { return };
    for (name, ways) in [("oss", OSS), ("cos", COS)] {
        let (relay, url) = (mock(&s3, ways), s3.url(name));
        let settings: zipper::config::Config =
            zipper::config::Config::parse(&config(&relay, &url), &|_| None).unwrap();
        let remote =
            zipper::backup::Remote::new(&s3.url(&format!("{name}-once")), &settings.backup.options)
                .unwrap();
        assert_eq!(remote.create("once", b"first".into()).unwrap(), None);
        assert_eq!(remote.create("once", b"second".into()).unwrap().unwrap(), b"first");
        remote.put("once", b"third".into()).unwrap();
        assert_eq!(remote.get("once").unwrap().unwrap(), b"third");

        let (old, new) =
            (three_days(&config(&relay, &url)), Home::with_config(&config(&relay, &url)));
        new.ok(&format!("restore --from {url}"));
        assert_eq!(table(&new, ""), table(&old, ""));
        says(&old.refused("drop db.t --yes"), "another zipper");
        new.ok("verify --deep");
        new.ok(&format!("export db.t --out {url}-export"));

        // As with versioning.
        let relay = mock(&s3, Ways { header: "no such header", ..ways });
        let (home, broker) = (
            Home::with_config(&config(&relay, &format!("{url}-void"))),
            Embedded::start().unwrap(),
        );
        home.write("events.jsonl", lines(&day(1)));
        for line in [
            format!("run --listen 127.0.0.1:0 --brokers {} --topic t", broker.brokers()),
            "ingest events.jsonl --key id".into(),
        ] {
            says(&home.refused(&line), "cannot keep a second writer out");
        }
        let left = zipper::backup::Remote::new(&format!("{url}-void"), &settings.backup.options);
        assert!(left.unwrap().sizes("").unwrap().is_empty());
    }

    let (relay, home) = (Relay::to(&s3.endpoint), Home::new());
    relay.set(|mut it| if it.is("PUT", "") { it.refuse(503) } else { it.pass() });
    home.write("zipper.toml", config(&relay, &s3.url("outage")));
    home.write("events.jsonl", lines(&day(1)));
    let message = home.refused("ingest events.jsonl --key id");
    assert!(message.contains("behind") && !message.contains("second writer"), "{message}");
    relay.set(|it| it.pass());
    home.ingest(&day(2));

    // A table in a bucket is read where it lies.
    let csv = home.ok("query db.t --format csv");
    block_on(s3.store().put(&"hive/t/part-0.csv".into(), csv.into())).unwrap();
    for url in ["hive/t", "hive/t/part-0.csv"].map(|it| s3.url(it)) {
        home.ok(&format!("compare db.t {url} --history"));
    }
}
