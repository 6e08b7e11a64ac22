//! How RocksDB is set up.

use dayroll_core::model::cumulative::accumulators::merge_blocks;
use rocksdb::{BlockBasedOptions, Cache, DBCompressionType, Env, MergeOperands, Options, WriteBufferManager};

use super::disk_threads;

/// Pinned, so that a newer RocksDB does not change what is stored.
const TABLE_FORMAT_VERSION: i32 = 6;

/// Packed blocks have few repeats, so a quicker search for them loses little.
const LZ4_ACCELERATION: i32 = 4;

fn merge(_: &[u8], stored: Option<&[u8]>, more: &MergeOperands) -> Option<Vec<u8>> {
    merge_blocks(stored.into_iter().chain(more))
}

/// Of all shards' memtables together.
pub(super) fn memtables(memory: usize, shards: usize) -> usize {
    (memory / 4 * 3).max(shards << 20)
}

pub(super) fn options(memory: usize, shards: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache((memory / 4).max(1 << 20)));
    table.set_block_size(16 << 10);
    table.set_format_version(TABLE_FORMAT_VERSION);
    let mut base = Options::default();
    base.set_block_based_table_factory(&table);
    // A scan waits for each stretch that RocksDB asks for, and for none that Linux reads ahead by itself.
    let mut options =
        base.get_options_from_string("block_based_table_factory={max_auto_readahead_size=0}").expect("it is valid");
    let memtables = memtables(memory, shards);
    options.set_write_buffer_manager(&WriteBufferManager::new_write_buffer_manager(memtables, false));
    options.set_write_buffer_size((memtables / shards).min(64 << 20));
    options.set_arena_block_size(128 << 10);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_compression_options(-14, -LZ4_ACCELERATION, 0, 0);
    options.set_merge_operator_associative("dayroll.cells", merge);
    // Compacting early rewrites a backfill's data several times over, on the cores that it needs itself.
    options.set_level_zero_file_num_compaction_trigger(12);
    options.set_level_zero_slowdown_writes_trigger(30);
    options.set_level_zero_stop_writes_trigger(50);
    options.set_disable_auto_compactions(disk_threads::is_simulated());
    // All databases share these threads, and a flush mostly waits for the disk.
    let mut threads = Env::new().expect("RocksDB has a default");
    threads.set_high_priority_background_threads(disk_threads::MOST as i32 / 2);
    options.create_if_missing(true);
    // Most reads are scans, and RocksDB takes a file that was written whole out of the page cache.
    options.set_advise_random_on_open(false);
    options.set_max_file_opening_threads(1);
    options.set_log_level(rocksdb::LogLevel::Warn);
    options.set_keep_log_file_num(1);
    options.set_stats_dump_period_sec(0);
    options.set_manifest_preallocation_size(4 << 10);
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_that_is_given_as_text_leaves_the_others_alone() {
        let folder = tempfile::tempdir().unwrap();
        let db = rocksdb::DB::open(&options(48 << 20, 16), folder.path()).unwrap();
        assert_eq!(db.property_int_value("rocksdb.block-cache-capacity").unwrap(), Some(12 << 20));
        let mut paths = std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
        let path = paths.find(|path| path.file_name().unwrap().to_string_lossy().starts_with("OPTIONS")).unwrap();
        let settings = std::fs::read_to_string(path).unwrap();
        for expected in ["max_auto_readahead_size=0", "block_size=16384", "format_version=6"] {
            assert!(settings.lines().any(|line| line.trim() == expected), "{expected}");
        }
    }
}
