//! Searches stored files for a value. Each is decoded first, as compression hides text.

use std::fs;
use std::path::Path;

use memchr::memmem;
use parquet::file::reader::{FileReader, SerializedFileReader};
use rocksdb::{DB, IteratorMode, Options};

const ZSTD_FRAME: &[u8] = b"\x28\xb5\x2f\xfd";
const ROCKSDB_TABLE: &[u8] = &0x88e2_41b7_85f4_cff7_u64.to_le_bytes();

/// The files under `dir` that hold the value, as it is or as part of a stored key.
pub fn holders(dir: &Path, value: impl AsRef<[u8]>) -> Vec<String> {
    let in_a_key = Vec::from_iter(value.as_ref().iter().map(|byte| byte.wrapping_add(1)));
    let holds = |bytes: &Vec<u8>| {
        [value.as_ref(), &in_a_key].iter().any(|it| memmem::find(bytes, it).is_some())
    };
    let paths = walkdir::WalkDir::new(dir).sort_by_file_name().into_iter().flatten();
    let paths = paths.map(walkdir::DirEntry::into_path);
    let found = paths.filter(|path| fs::read(path).is_ok_and(|it| decoded(it).iter().any(holds)));
    found.map(|path| path.strip_prefix(dir).unwrap().display().to_string()).collect()
}

fn decoded(bytes: Vec<u8>) -> Vec<Vec<u8>> {
    let frames = memmem::find_iter(&bytes, ZSTD_FRAME).map(|at| {
        let mut frame = Vec::new();
        let mut reader = zstd::Decoder::new(&bytes[at..]).unwrap().single_frame();
        // The mark can also stand in other data.
        let _ = std::io::copy(&mut reader, &mut frame);
        frame
    });
    let mut parts = Vec::from_iter(frames);
    if bytes.ends_with(ROCKSDB_TABLE) {
        parts.extend(rocksdb_table(&bytes));
    } else if bytes.ends_with(b"PAR1") {
        let reader = SerializedFileReader::new(bytes::Bytes::from(bytes.clone())).unwrap();
        parts.extend(reader.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string().into()));
    }
    parts.push(bytes);
    parts
}

/// Opens it alone, so that no other file hides what it has.
fn rocksdb_table(bytes: &[u8]) -> Vec<Vec<u8>> {
    let dir = tempfile::tempdir().unwrap();
    let (outside, inside) = (dir.path().join("file.sst"), dir.path().join("db"));
    fs::write(&outside, bytes).unwrap();
    // A repair takes only the files that a database wrote, and an ingestion only the others.
    if DB::open_default(&inside).unwrap().ingest_external_file(vec![&outside]).is_err() {
        fs::remove_dir_all(&inside).and_then(|()| fs::create_dir(&inside)).unwrap();
        fs::write(inside.join("000009.sst"), bytes).unwrap();
        DB::repair(&Options::default(), &inside).unwrap();
    }
    let db = DB::open_for_read_only(&Options::default(), &inside, false).unwrap();
    let records = Vec::from_iter(db.iterator(IteratorMode::Start).map(Result::unwrap));
    let [file] = &db.live_files().unwrap()[..] else { panic!("RocksDB could not open it") };
    // A reader can keep a key's older value in the file. Those of the tables and the progress hold no rows.
    let has_no_rows =
        file.num_deletions == 0 && records.iter().all(|(key, _)| [3, 4, 5].contains(&key[0]));
    assert!(
        has_no_rows || records.len() as u64 == file.num_entries - file.num_deletions,
        "values are hidden"
    );
    records.into_iter().flat_map(|(key, value)| [key.into(), value.into()]).collect()
}
