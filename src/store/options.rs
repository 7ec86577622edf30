//! How RocksDB is tuned.

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, LogLevel, Options,
};

pub const COMPACT_AT_FILES: i32 = 24;

/// RocksDB gets a quarter of `memory`. The rest is for batches on their way to it.
pub fn sized_for(memory: usize) -> Options {
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(&Cache::new_hyper_clock_cache(memory / 8, 0));
    // Each key that is looked up costs the decompression of a block, and smaller ones slow scans.
    blocks.set_block_size(8 << 10);
    blocks.set_bloom_filter(10.0, false);
    // Indexes and filters grow with the keys, so they are paged through the cache like the rest.
    blocks.set_cache_index_and_filter_blocks(true);
    blocks.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    blocks.set_partition_filters(true);
    blocks.set_pin_top_level_index_and_filter(true);

    // Otherwise every file, and so every backup, carries the name of the host.
    // Nor is space to be set aside for a write-ahead log that stays empty.
    let named =
        Options::default().get_options_from_string("db_host_id=zipper;allow_fallocate=false");
    let mut options = named.expect("a known option");
    options.set_block_based_table_factory(&blocks);
    // A restart replays at most what the memtables held.
    options.set_write_buffer_size((memory / 16).min(64 << 20));
    options.set_max_write_buffer_number(2);
    options.set_compression_type(DBCompressionType::Lz4);
    // A large commit adds a few files that span every key, so each compaction rewrites much of the
    // state. Letting several commits gather first is what keeps that cheap.
    options.set_level_zero_file_num_compaction_trigger(COMPACT_AT_FILES);
    options.set_level_zero_slowdown_writes_trigger(COMPACT_AT_FILES * 3);
    options.set_level_zero_stop_writes_trigger(COMPACT_AT_FILES * 4);
    options.set_max_bytes_for_level_base(2 << 30);
    let jobs = crate::parallel::threads(memory).max(2);
    options.set_max_background_jobs(jobs as i32);
    options.set_max_subcompactions(jobs as u32);
    options.set_max_open_files(512);
    options.set_max_file_opening_threads(1);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1 << 20);
    options
}
