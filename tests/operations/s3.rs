use zipper::backup::Remote;

use crate::common::s3::S3;

#[test]
fn the_store_creates_an_object_only_once() {
    let Some(s3) = S3::start() else { return };
    let config: zipper::config::Backup =
        toml::from_str(&format!("options = {}", s3.options())).unwrap();
    let remote = Remote::new(&s3.url("fence"), &config.options).unwrap();
    assert!(remote.create("once", b"first".into()).unwrap());
    assert!(!remote.create("once", b"second".into()).unwrap());
    assert_eq!(remote.get("once").unwrap().unwrap(), b"first");
}
