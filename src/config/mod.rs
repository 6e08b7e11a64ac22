//! The TOML file, checked into a typed plan. docs/configuration.md lists the keys.

mod cluster;
mod cumulative;
mod document;
mod history;
mod incremental;
mod kafka;
mod location;
mod secret;
mod sink;
mod source;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

pub use self::cluster::ClusterConfig;
use self::document::Item;
pub use self::kafka::{KafkaCluster, RegistryConfig, Schemas};
pub use self::location::{Location, files_at};
pub use self::secret::Secret;
pub use self::sink::{SinkConfig, SinkKind};
pub use self::source::*;
use crate::calendar::Calendar;
use crate::error::{quoted, suggest, usage};
use crate::expr::{Expr, Scope};
use crate::model::Model;
use crate::model::cumulative::Cumulative;
use crate::model::non_keys::NonKeys;
use crate::model::rows::RowModel;
use crate::table::{Table, builtin};
use crate::value::Type;

const MAX_NAME_BYTES: usize = 63;

type RowModelReader = fn(&str, &Item, &[SourceConfig], Calendar) -> Result<RowModel>;

pub struct Config {
    pub calendar: Calendar,
    pub state: StateConfig,
    pub cluster: Option<ClusterConfig>,
    pub listen: SocketAddr,
    /// What a client of the page and the API must show.
    pub token: Option<Secret>,
    pub sources: Vec<SourceConfig>,
    pub cumulative_models: Vec<Cumulative>,
    pub row_models: Vec<RowModel>,
    pub sinks: Vec<SinkConfig>,
}

pub struct StateConfig {
    pub dir: PathBuf,
    pub checkpoints: Option<Location>,
    pub takeover_after: Duration,
    pub shards: u16,
    /// In bytes. `None` leaves it to the container's limit.
    pub memory: Option<usize>,
    pub keep_days: Option<i32>,
    pub checkpoint_every: Duration,
}

impl Config {
    pub fn load(file: &Path, overrides: &[String]) -> Result<Self> {
        let text = read_text(file)
            .map_err(|error| usage(format!("{error}\n  Name a configuration file with -c, or try `dayroll demo`.")))?;
        let folder = std::path::absolute(file)?.parent().expect("a file lies in a folder").to_owned();
        Self::parse(&file.display().to_string(), &text, &folder, overrides)
    }

    pub fn parse(file: &str, text: &str, folder: &Path, overrides: &[String]) -> Result<Self> {
        let mut root = Item::parse(file, text)?;
        overrides.iter().try_for_each(|assignment| root.set(assignment))?;
        root.allow(&["timezone", "max_reject_ratio", "state", "cluster", "http", "sources", "models", "sinks"])?;
        let calendar = root.optional("timezone", read_zone)?.unwrap_or(Calendar::UTC);
        let max_reject_ratio = root.optional("max_reject_ratio", |item| item.number(0.0..=1.0))?.unwrap_or(0.5);
        let read_source = |(name, item): &(String, Item)| source::read(name, item, folder, calendar, max_reject_ratio);
        let mut sources: Vec<_> = named(&root, "sources")?.iter().map(read_source).collect::<Result<_>>()?;

        let mut tables = builtin::tables().to_vec();
        let (mut cumulative_models, mut row_models) = (Vec::new(), Vec::new());
        for (name, item) in named(&root, "models")? {
            let kinds: [(_, Option<RowModelReader>); 3] =
                [("cumulative", None), ("history", Some(history::read)), ("incremental", Some(incremental::read))];
            let own_tables = match item.require("kind")?.choice(&kinds)? {
                None => cumulative_models.push_mut(cumulative::read(name, item, &sources, calendar)?).tables(),
                Some(read) => row_models.push_mut(read(name, item, &sources, calendar)?).tables.clone(),
            };
            for table in own_tables {
                check_names(&table, &tables).map_err(|why| item.error(why))?;
                tables.push(table);
            }
        }
        for (index, (_, item)) in named(&root, "sources")?.iter().enumerate() {
            if !cumulative_models.iter().any(|model| model.source == index)
                && !row_models.iter().any(|model| model.reads(index))
            {
                return Err(item.error("no model reads this source"));
            }
        }

        let_non_keys_through(&mut sources, &cumulative_models, &row_models);
        mark_needed_columns(&mut sources, &cumulative_models, &row_models);

        let mut sinks: Vec<SinkConfig> = Vec::new();
        for (name, item) in named(&root, "sinks")? {
            let sink = sink::read(name, item, folder, &tables)?;
            let shares_a_table =
                |other: &&SinkConfig| tables.iter().any(|table| other.takes(&table.name) && sink.takes(&table.name));
            if let Some(other) = sinks.iter().filter(shares_a_table).find(|other| other.shares_a_place_with(&sink)) {
                return Err(item.error(format!("sink \"{}\" writes the same table to this place", other.name)));
            }
            sinks.push(sink);
        }

        let http = root.section("http", &["listen", "token"])?;
        let (listen, token) = (http.optional("listen", read_address)?, http.optional("token", read_token)?);
        let listen = listen.unwrap_or(SocketAddr::from(([127, 0, 0, 1], 9464)));
        let state = read_state(&root, folder)?;
        let cluster = root.optional("cluster", |item| cluster::read(item, &sources, &state))?;
        Ok(Self { calendar, state, cluster, listen, token, sources, cumulative_models, row_models, sinks })
    }

    pub fn models(&self) -> impl Iterator<Item = Model<'_>> {
        self.cumulative_models.iter().map(Model::Cumulative).chain(self.row_models.iter().map(Model::Rows))
    }

    pub fn model_names(&self) -> impl Iterator<Item = &str> {
        self.models().map(Model::name)
    }

    pub fn model(&self, name: &str) -> Result<Model<'_>> {
        let found = self.models().find(|model| model.name() == name);
        found.ok_or_else(|| usage(format!("there is no model {}; {}", quoted(name), suggest(name, self.model_names()))))
    }

    /// The tables whose rows are stored in the state.
    pub fn stored_tables(&self) -> impl Iterator<Item = Table> {
        builtin::tables().into_iter().chain(self.row_models.iter().flat_map(|model| model.tables.clone()))
    }

    /// Every table that the pipeline publishes.
    pub fn tables(&self) -> Vec<Table> {
        self.cumulative_models.iter().flat_map(Cumulative::tables).chain(self.stored_tables()).collect()
    }
}

/// UTF-8, or what a byte-order mark says.
pub fn read_text(path: &Path) -> std::io::Result<String> {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let text = std::io::read_to_string(decoder.strip_bom(true).build(fs_err::File::open(path)?));
    text.map_err(|error| std::io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

fn condition(item: &Item, key: &str, scope: &Scope) -> Result<Option<Expr>> {
    item.optional(key, |sql| sql.read(|sql| scope.condition(sql)))
}

fn non_keys(item: &Item, key_type: Type) -> Result<NonKeys> {
    let entries = item.get("non_keys").map_or(&[][..], Item::items).iter().map(Item::text);
    Ok(NonKeys::new(entries.collect::<Result<_>>()?, key_type))
}

/// A word such as "undefined" in an int64 key column has to get past the decoder to be counted as no key.
fn let_non_keys_through(sources: &mut [SourceConfig], cumulative_models: &[Cumulative], row_models: &[RowModel]) {
    let of_rows = row_models.iter().flat_map(|model| &model.inputs).flat_map(|input| {
        let parts = input.key.iter().zip(&input.non_keys);
        parts.filter_map(|((_, part), list)| Some((input.source, part.as_column()?, list)))
    });
    let of_cumulative = cumulative_models
        .iter()
        .flat_map(|model| model.key.0.iter().map(|part| (model.source, part.column, &part.non_keys)));
    for (source, column, list) in of_cumulative.chain(of_rows) {
        sources[source].columns.get_mut(column).iter_mut().for_each(|column| column.words.extend(list.texts.clone()));
    }
}

fn mark_needed_columns(sources: &mut [SourceConfig], cumulative_models: &[Cumulative], row_models: &[RowModel]) {
    let inputs = row_models.iter().flat_map(|model| &model.inputs);
    let of_cumulative = cumulative_models.iter().map(|model| (model.source, model.needed_columns()));
    for (source, needed) in of_cumulative.chain(inputs.map(|input| (input.source, input.needed_columns()))) {
        for (at, column) in sources[source].columns.iter_mut().enumerate() {
            column.is_needed |= needed.contains(&at);
        }
    }
}

fn publish_every(item: &Item) -> Result<Duration> {
    Ok(item.optional("publish_every", Item::duration)?.unwrap_or(Duration::from_secs(300)))
}

/// The `[KIND.NAME]` tables, of which there must be one or more.
fn named<'a>(root: &'a Item, kind: &str) -> Result<&'a [(String, Item)]> {
    let group = root.require(kind)?;
    Some(group.entries()?).filter(|entries| !entries.is_empty()).ok_or_else(|| group.error("at least one is needed"))
}

fn read_zone(item: &Item) -> Result<Calendar> {
    item.read(|name| match name.parse() {
        Ok(zone) => Ok(Calendar::new(zone)),
        Err(_) => {
            let distance = |zone: &str| strsim::osa_distance(&zone.to_lowercase(), &name.to_lowercase());
            let nearest = chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()).min_by_key(|zone| distance(zone));
            let nearest = nearest.filter(|zone| distance(zone) <= 1);
            Err(format!("unknown zone; expected an IANA name such as \"{}\"", nearest.unwrap_or("Europe/Paris")))
        }
    })
}

fn read_address(item: &Item) -> Result<SocketAddr> {
    item.read(|text| {
        text.replace("localhost:", "127.0.0.1:").parse().map_err(|_| "expected an address such as \"127.0.0.1:9464\"")
    })
}

fn read_token(item: &Item) -> Result<Secret> {
    let token = Some(Secret::read(item)?).filter(|token| token.expose().len() >= 16);
    token.ok_or_else(|| item.error("expected 16 or more characters"))
}

fn read_path(item: &Item, folder: &Path) -> Result<PathBuf> {
    item.read(|text| match text {
        "" => Err("the path is empty"),
        _ if text.contains("://") => Err("expected a local path, not a URL"),
        _ => Ok(folder.join(text)),
    })
}

fn read_state(root: &Item, folder: &Path) -> Result<StateConfig> {
    let state = root.section(
        "state",
        &["dir", "shards", "memory", "keep_days", "checkpoint_every", "checkpoints", "takeover_after"],
    )?;
    let memory = |text: &str| match text.parse::<bytesize::ByteSize>() {
        Ok(size) if size.as_u64() >= 64 << 10 => Ok(size.as_u64() as usize),
        _ => Err("expected a size of 64KiB or more, such as \"512MiB\""),
    };
    let checkpoints =
        |item: &Item| location::read(if item.is_table() { item.allow(&["path", "options"])? } else { item }, folder);
    let takeover_after = |item: &Item| {
        Some(item.duration()?).filter(|span| span.as_secs() > 0).ok_or_else(|| item.error("expected 1s or more"))
    };
    Ok(StateConfig {
        checkpoints: state.optional("checkpoints", checkpoints)?,
        takeover_after: state.optional("takeover_after", takeover_after)?.unwrap_or(Duration::from_secs(30)),
        dir: state.optional("dir", |item| read_path(item, folder))?.unwrap_or(folder.join("state")),
        shards: state.optional("shards", |item| item.number(1..=1024))?.unwrap_or(16),
        memory: state.optional("memory", |item| item.read(memory))?,
        keep_days: state.optional("keep_days", |item| item.number(1..=100_000))?,
        checkpoint_every: state.optional("checkpoint_every", Item::duration)?.unwrap_or(Duration::from_secs(10)),
    })
}

/// Warehouses ignore case, and PostgreSQL cuts names at 63 bytes.
fn check_names(table: &Table, others: &[Table]) -> Result<(), String> {
    if others.iter().any(|other| other.name.eq_ignore_ascii_case(&table.name)) {
        return Err(format!("there is another table named \"{}\"", table.name));
    }
    let columns = table.fields.iter().map(|field| &field.name).chain(&table.partition_column);
    let mut seen = std::collections::HashSet::new();
    if let Some(twice) = columns.clone().find(|name| !seen.insert(name.to_lowercase())) {
        return Err(format!("table \"{}\" would have two columns named \"{twice}\"", table.name));
    }
    let unfit = |name: &&String| name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control);
    match columns.chain([&table.name]).find(unfit) {
        Some(name) => Err(format!("the name {name:?} must have 1 to {MAX_NAME_BYTES} bytes and no control characters")),
        None => Ok(()),
    }
}
