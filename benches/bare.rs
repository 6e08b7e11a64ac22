//! The least that a job's steps cost: no parsing beyond the key, no checks, no state and no windows. benches/limit.py
//! runs it.
//!
//! ```text
//! bare read SOURCE          SOURCE is FILE, or BROKERS TOPIC
//! bare fold FIELD SOURCE    also counts the records of each value that follows the text FIELD
//! bare write OUT FILE...    compresses the pages of Parquet files again, and prints the seconds that this took
//! ```

use std::collections::hash_map::{Entry, HashMap};
use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dayroll_connectors::kafka::native::{Event, Records};
use dayroll_core::model::key::Key;
use dayroll_core::model::key_slots::KeySlots;
use dayroll_io::clock::Uptime;
use memchr::memmem::Finder;
use parquet::file::reader::{FileReader, SerializedFileReader};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use zstd::zstd_safe::{CParameter, ParamSwitch};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PATIENCE: Duration = Duration::from_secs(30);

fn read_file(path: &str, mut take: impl FnMut(&[u8])) -> Result<()> {
    let (mut file, mut bytes, mut held) = (fs_err::File::open(path)?, vec![0; 256 << 10], 0);
    while let read @ 1.. = file.read(&mut bytes[held..])? {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &bytes[..held + read]) {
            take(&bytes[start..end]);
            start = end + 1;
        }
        bytes.copy_within(start..held + read, 0);
        held = held + read - start;
    }
    ensure!(held == 0, "a line of {path} is too long, or has no end");
    Ok(())
}

fn read_topic(brokers: &str, topic: &str, mut take: impl FnMut(&[u8])) -> Result<()> {
    let settings = [
        ("bootstrap.servers", brokers),
        ("group.id", "bare"),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("enable.partition.eof", "true"),
        ("fetch.queue.backoff.ms", "10"),
        ("fetch.max.bytes", "3000000"),
        ("queued.max.messages.kbytes", "12000"),
    ];
    let consumer: BaseConsumer =
        ClientConfig::from_iter(settings.map(|(name, value)| (name.to_owned(), value.to_owned()))).create()?;
    let (records, mut all) = (Records::new(&consumer)?, TopicPartitionList::new());
    for partition in consumer.fetch_metadata(Some(topic), PATIENCE)?.topics()[0].partitions() {
        records.include(topic, partition.id())?;
        all.add_partition_offset(topic, partition.id(), Offset::Beginning)?;
    }
    consumer.assign(&all)?;
    let (mut unfinished, mut failure) = (all.count(), None);
    while unfinished > 0 && failure.is_none() {
        records.consume(Duration::from_millis(10), usize::MAX, |_, event| match event {
            Event::Record { value, .. } => take(value.unwrap_or_default()),
            Event::End { .. } => unfinished -= 1,
            Event::Error(code) => failure = Some(code),
        });
    }
    failure.map_or(Ok(()), |code| bail!("topic {topic}: {code}"))
}

fn read(source: &[&str], take: impl FnMut(&[u8])) -> Result<()> {
    match source {
        [path] => read_file(path, take),
        [brokers, topic] => read_topic(brokers, topic, take),
        _ => bail!("expected FILE, or BROKERS TOPIC"),
    }
}

/// Returns the number of keys. A long one stands as its hash.
fn fold(field: &str, source: &[&str]) -> Result<usize> {
    let (finder, mut slots, mut counts) = (Finder::new(field), KeySlots::new(0), Vec::<u32>::new());
    let mut waiting = Vec::new();
    let mut count = |slots: &mut KeySlots, waiting: &mut Vec<[u8; 8]>| {
        for bytes in waiting.drain(..) {
            let (slot, _) = slots.add(Key::from_bytes(&bytes[..7]));
            counts.resize(slots.count(), 0);
            counts[slot] += 1;
        }
    };
    read(source, |record| {
        let Some(rest) = finder.find(record).map(|at| &record[at + field.len()..]) else { return };
        let value = &rest[..memchr::memchr(b',', rest).unwrap_or(rest.len())];
        let bytes = waiting.push_mut(Key::from_bytes(value).tag.to_le_bytes());
        slots.prefetch(Key::from_bytes(&bytes[..7]));
        if waiting.len() == 64 {
            count(&mut slots, &mut waiting);
        }
    })?;
    count(&mut slots, &mut waiting);
    std::hint::black_box(counts);
    Ok(slots.count())
}

/// With Huffman coding and hardly any search for matches. A page that has come before, as keys do each day, is only
/// written.
fn write(out: &str, paths: &[&str]) -> Result<Duration> {
    let (mut out, mut compressor) = (fs_err::File::create(out)?, zstd::bulk::Compressor::new(1)?);
    compressor.set_parameter(CParameter::TargetLength(256))?;
    compressor.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
    let (mut took, mut known) = (Duration::ZERO, HashMap::new());
    for path in paths {
        let (file, mut compressed) = (SerializedFileReader::new(std::fs::File::open(path)?)?, Vec::new());
        for group in (0..file.num_row_groups()).map(|index| file.get_row_group(index)) {
            let group = group?;
            for column in 0..group.num_columns() {
                for page in group.get_column_page_reader(column)? {
                    let page = page?;
                    let (hash, started) = (Key::from_bytes(page.buffer()).tag, Uptime::now());
                    if let Entry::Vacant(entry) = known.entry(hash) {
                        entry.insert(compressor.compress(page.buffer())?);
                    }
                    took += started.elapsed();
                    compressed.extend_from_slice(&known[&hash]);
                }
            }
        }
        let started = Uptime::now();
        out.write_all(&compressed)?;
        took += started.elapsed();
    }
    Ok(took)
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str)).split_first().context("expected a step")? {
        (&"read", source) => read(source, |record| _ = std::hint::black_box(record)),
        (&"fold", [field, source @ ..]) => fold(field, source).and_then(|keys| {
            ensure!(keys > 0, "no record has {field}");
            Ok(())
        }),
        (&"write", [out, paths @ ..]) => write(out, paths).map(|took| println!("{}", took.as_secs_f64())),
        _ => bail!("expected read, fold or write"),
    }
}
