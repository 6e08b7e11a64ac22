//! `[[models.NAME.inputs]]`: what each selects from its source, and their columns united by name.

use anyhow::{Result, ensure};
use dayroll_connectors::source::SourceConfig;
use dayroll_core::error::suggest;
use dayroll_core::expr::{Expr, Selected};
use dayroll_core::setting::Item;
use dayroll_core::table::Field;

use super::settings::find_source;

const MAX_INPUTS: usize = 64;

/// An input whose `select` has been read, before the united columns are known.
pub struct Selection<'a> {
    pub item: &'a Item,
    /// That of its source.
    pub index: usize,
    pub source: &'a SourceConfig,
    pub select: Vec<Selected>,
}

/// The entries of a model's `inputs`.
pub fn entries(list: &Item) -> Result<&[Item]> {
    ensure!((1..=MAX_INPUTS).contains(&list.items().len()), list.error(format!("expected 1 to {MAX_INPUTS} inputs")));
    Ok(list.items())
}

fn position_of<'a>(name: &str, mut names: impl Iterator<Item = &'a String>) -> Option<usize> {
    names.position(|other| other.eq_ignore_ascii_case(name))
}

/// The index of a united column.
pub fn find(name: &str, columns: &[Field]) -> Result<usize, String> {
    let names = || columns.iter().map(|column| &column.name);
    position_of(name, names())
        .ok_or_else(|| format!("the table has no column \"{name}\"; {}", suggest(name, names().map(String::as_str))))
}

/// The inputs' columns by name, in the order that they first occur.
pub fn unite<'a>(selections: impl IntoIterator<Item = &'a Selection<'a>>) -> Result<Vec<Field>> {
    let mut columns: Vec<Field> = Vec::new();
    for Selection { item, select, .. } in selections {
        for Selected { name, of, .. } in select {
            match find(name, &columns).map(|at| columns[at].of) {
                Ok(earlier) if earlier == *of => {}
                Ok(earlier) => {
                    let why =
                        format!("{name} is of type {of} here and {earlier} in an earlier input; CAST one of them");
                    return Err(item.get("select").unwrap_or(item).error(why));
                }
                Err(_) => columns.push(Field::scalar(name, *of)),
            }
        }
    }
    Ok(columns)
}

impl<'a> Selection<'a> {
    /// Reads `source` and `select`. With `no_aggregate`, an aggregate is refused in those words.
    pub fn read(item: &'a Item, sources: &'a [SourceConfig], no_aggregate: Option<&str>) -> Result<Self> {
        let index = find_source(item.require("source")?, sources)?;
        let (source, list, mut select) = (&sources[index], item.get("select"), Vec::<Selected>::new());
        for sql in list.map_or(&[][..], Item::items) {
            for selected in sql.read(|sql| source.scope.select(sql))? {
                let is_new = position_of(&selected.name, select.iter().map(|earlier| &earlier.name)).is_none();
                ensure!(is_new, sql.error(format!("{} is selected twice", selected.name)));
                if let Some(why) = no_aggregate.filter(|_| selected.aggregate.is_some()) {
                    return Err(sql.error(why));
                }
                select.push(selected);
            }
        }
        let select = if list.is_some() { select } else { source.scope.select_all() };
        ensure!(!select.is_empty(), list.unwrap_or(item).error("no column is selected"));
        Ok(Self { item, index, source, select })
    }

    pub fn selected(&self, name: &str) -> Option<&Selected> {
        position_of(name, self.select.iter().map(|selected| &selected.name)).map(|at| &self.select[at])
    }

    /// What it gives for each of the united columns.
    pub fn cells(&self, columns: &[Field]) -> Vec<Option<Expr>> {
        columns.iter().map(|column| self.selected(&column.name).map(|one| one.arguments[0].clone())).collect()
    }
}
