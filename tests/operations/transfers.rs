//! Backups and exports on S3, over a network that is slow, stalls, or loses answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use zipper::backup::Remote;

use crate::common::relay::{Exchange, Relay};
use crate::common::s3::{self, S3, block_on};
use crate::common::{Home, eventually, lines};
use crate::rig::{day, says, table};

/// Well over the `timeout` below.
const LONG: Duration = Duration::from_secs(5);

struct Rig {
    s3: S3,
    relay: Relay,
}

impl Rig {
    fn start() -> Option<Rig> {
        let s3 = S3::start()?;
        // The server makes its volumes for the first such object, in a long silence.
        block_on(s3.store().put(&"first".into(), noise(1 << 20).into())).unwrap();
        Some(Rig { relay: Relay::to(&s3.endpoint), s3 })
    }

    fn options(&self, timeout: &str) -> String {
        s3::options(&self.relay.endpoint).replace(" }", &format!(", timeout = '{timeout}' }}"))
    }

    fn remote(&self) -> Remote {
        let config = format!("options = {}", self.options("2s"));
        let config: zipper::config::Backup = toml::from_str(&config).unwrap();
        Remote::new(&self.s3.url("files"), &config.options).unwrap()
    }

    fn home(&self, timeout: &str) -> Home {
        let (url, options) = (self.s3.url("backup"), self.options(timeout));
        Home::with_config(&format!(
            "[backup]\nurl = '{url}'\noptions = {options}\n[export]\nkeep = '0s'\noptions = {options}"
        ))
    }

    /// Gives `conduct` the first so many requests of a kind, and returns a count of that kind.
    fn upset(
        &self,
        times: usize,
        (method, words): (&'static str, &'static str),
        conduct: impl Fn(Exchange) + Send + Sync + 'static,
    ) -> Arc<AtomicUsize> {
        let count = Arc::new(AtomicUsize::new(0));
        let seen = Arc::clone(&count);
        self.relay.set(move |it| {
            match it.is(method, words)
                && !it.path().contains("_FENCE-")
                && seen.fetch_add(1, SeqCst) < times
            {
                true => conduct(it),
                false => it.pass(),
            }
        });
        count
    }

    #[track_caller]
    fn is_restored(&self, home: &Home) {
        let other = Home::with_config(&format!("[backup]\noptions = {}", self.options("2s")));
        other.ok(&format!("restore --from {}", self.s3.url("backup")));
        assert_eq!(table(&other, ""), table(home, ""));
    }
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

#[test]
fn a_slow_download_is_restored() {
    let Some(rig) = Rig::start() else { return };
    let home = rig.home("1m");
    home.ingest(&day(1));
    home.ok("checkpoint create");
    // Each further try at that file would be as slow.
    rig.relay.set(|it| if it.is("GET", ".log ") { it.trickle(LONG * 2) } else { it.pass() });
    rig.is_restored(&home);
}

#[test]
fn a_slow_upload_arrives() {
    let Some(rig) = Rig::start() else { return };
    let (remote, bytes) = (rig.remote(), noise(8 << 20));
    rig.upset(usize::MAX, ("PUT", ""), |mut it| {
        it.receive(LONG / 100);
        it.pass();
    });
    remote.put("big", bytes.clone()).unwrap();
    assert!(remote.get("big").unwrap() == Some(bytes));
}

#[test]
fn a_slow_copy_is_exported() {
    let Some(rig) = Rig::start() else { return };
    let (home, line) = (rig.home("2s"), format!("export db.t --out {}", rig.s3.url("t")));
    home.ingest(&[day(1), day(2)].concat());
    home.ok(&line);
    home.ingest(&day(3));
    let copies = rig.upset(usize::MAX, ("PUT", "x-amz-copy-source"), |it| it.trickle(LONG));
    home.ok(&line);
    assert_eq!(copies.load(SeqCst), 1);
}

#[test]
fn a_broken_download_goes_on_from_where_it_was() {
    let Some(rig) = Rig::start() else { return };
    let (remote, bytes) = (rig.remote(), noise(1 << 20));
    remote.put("big", bytes.clone()).unwrap();
    rig.upset(usize::MAX, ("GET", ""), |mut it| {
        let answer = it.forward();
        it.send(&answer[..answer.len().min(100_000)]);
    });
    assert!(remote.get("big").unwrap() == Some(bytes));
}

#[test]
fn a_stalled_transfer_fails() {
    let Some(rig) = Rig::start() else { return };
    let remote = rig.remote();
    remote.put("big", noise(1 << 20)).unwrap();
    rig.relay.set(Exchange::stall);
    says(&remote.create("new", noise(100)).unwrap_err().to_string(), "nothing moved for");
    rig.relay.set(|mut it| {
        let answer = it.forward();
        it.send(&answer[..memchr::memmem::find(&answer, b"\r\n\r\n").unwrap() + 4]);
        it.stall();
    });
    says(&remote.get("big").unwrap_err().to_string(), "nothing moved for");
}

#[test]
fn a_conflict_is_not_another_writer() {
    let Some(rig) = Rig::start() else { return };
    let home = rig.home("1m");
    let creates = rig.upset(2, ("PUT", "if-none-match"), |mut it| it.refuse(409));
    home.ingest(&day(1));
    assert_eq!(creates.load(SeqCst), 3);

    rig.upset(usize::MAX, ("PUT", "if-none-match"), |mut it| it.refuse(409));
    home.write("events.jsonl", lines(&day(2)));
    let refusal = home.refused("ingest events.jsonl --key id");
    assert!(refusal.contains("the backup is behind") && !refusal.contains("another zipper"));

    for (prefix, object) in [("a", "/_TABLE "), ("b", "/_STARTED ")] {
        let creates = rig.upset(2, ("PUT", object), |mut it| it.refuse(409));
        home.ok(&format!("export db.t --out {}", rig.s3.url(prefix)));
        assert_eq!(creates.load(SeqCst), 3);
    }
    home.ingest(&day(3));
    rig.is_restored(&home);
}

#[test]
fn an_upload_that_lands_late_is_not_another_writer() {
    let Some(rig) = Rig::start() else { return };
    let (home, delayed) = (rig.home("1m"), Arc::new(Mutex::new(None)));
    home.ingest(&day(1));
    let kept = Arc::clone(&delayed);
    rig.upset(usize::MAX, ("PUT", "if-none-match"), move |mut it| {
        it.refuse(504);
        *kept.lock() = Some(it);
    });
    home.write("events.jsonl", lines(&day(2)));
    says(&home.refused("ingest events.jsonl --key id"), "the backup is behind");
    // It lands just before the next upload, which has more frames under the same name.
    rig.upset(1, ("PUT", "if-none-match"), move |it| {
        assert!(delayed.lock().take().unwrap().forward().starts_with(b"HTTP/1.1 200"));
        it.pass();
    });
    home.ingest(&day(3));
    home.ok("verify --deep");
    rig.is_restored(&home);
}

#[test]
fn what_a_kill_left_half_uploaded_is_removed() {
    let Some(rig) = Rig::start() else { return };
    let home = rig.home("1m");
    let rows = (0..120).map(|id| format!("{id},{}\n", BASE64_STANDARD.encode(noise(100_000 + id))));
    home.write("big.csv", format!("id,v\n{}", rows.collect::<String>()));
    home.ok("load db.big big.csv --key id --date 2024-03-01");
    let others = ["backup2/checkpoints/files/theirs", "t2/v1/theirs"];
    for key in others {
        block_on(rig.s3.store().put_multipart(&key.into())).unwrap();
    }
    let export = format!("export db.big --out {}", rig.s3.url("t"));
    for line in ["checkpoint create", &export] {
        let completions = rig.upset(usize::MAX, ("POST", "uploadId="), Exchange::stall);
        let mut child = home.command(line).spawn().unwrap();
        eventually("an upload in parts", || (completions.load(SeqCst) > 0).then_some(()));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(rig.s3.unfinished().len(), 3);

        // Credentials that may not list them stop nothing.
        rig.upset(usize::MAX, ("GET", "uploads"), |mut it| it.refuse(403));
        let ran = home.attempt(line);
        assert_eq!(ran.status, Some(0), "{}", ran.stderr);
        assert!(!ran.stderr.contains("Signature"), "{}", ran.stderr);

        rig.relay.set(Exchange::pass);
        home.ok(line);
        assert_eq!(rig.s3.unfinished(), others, "{line}");
        says(&ran.stderr, "s3:ListBucketMultipartUploads");
    }
}

#[test]
fn every_page_of_unfinished_uploads_is_read() {
    // No request is passed on.
    let (relay, aborted) = (Relay::to("http://127.0.0.1:0"), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&aborted);
    relay.set(move |mut it| {
        if it.is("DELETE", "/b/p/a%26b?uploadId=1 ") || it.is("DELETE", "/b/p/c?uploadId=2 ") {
            count.fetch_add(1, SeqCst);
            return it.refuse(204);
        }
        let (more, key, id) = match it.is("GET", "upload-id-marker=1") {
            false => (true, "p/a&amp;b", 1),
            true => (false, "p/c", 2),
        };
        let answer = format!(
            "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n<ListMultipartUploadsResult>\
             <NextKeyMarker>{key}</NextKeyMarker><NextUploadIdMarker>{id}</NextUploadIdMarker>\
             <IsTruncated>{more}</IsTruncated><Upload><Key>{key}</Key><UploadId>{id}</UploadId>\
             </Upload></ListMultipartUploadsResult>"
        );
        it.send(answer.as_bytes());
    });
    let config = format!("options = {}", s3::options(&relay.endpoint));
    let config: zipper::config::Backup = toml::from_str(&config).unwrap();
    Remote::new("s3://b/p", &config.options).unwrap().remove_unfinished(|_| Ok(true)).unwrap();
    assert_eq!(aborted.load(SeqCst), 2);
}
