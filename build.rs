fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let formats = [
        "deltas.proto",
        "state.proto",
        "checkpoint.proto",
        "changelog.proto",
        "implied.proto",
        "cluster.proto",
    ];
    prost_build::Config::new().compile_fds(protox::compile(formats, ["proto"])?)?;
    let canal = protox::compile(["canal.proto"], ["proto"])?;
    prost_build::Config::new().bytes(["."]).compile_fds(canal)?;

    // A prebuilt RocksDB lives outside the loader's path.
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(dir) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{dir}");
    }
    Ok(())
}
