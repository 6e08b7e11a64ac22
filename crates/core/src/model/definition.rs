//! A model's settings as its state remembers them, and what it takes to go from one definition to another.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::expr::respelled::{Likeness, likeness};

/// What the settings of a cumulative model's metrics start with.
pub const METRIC: &str = "metric ";

/// The way out of a change to these models that their state cannot follow.
pub fn remedy<'a>(models: impl IntoIterator<Item = &'a str>) -> String {
    let flags = String::from_iter(models.into_iter().map(|name| format!(" --model {name}")));
    format!("Change it back, or rebuild it: dayroll backfill --replay{flags}")
}

/// Setting to value.
pub type Settings = BTreeMap<String, String>;

/// Part of a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// What decides the content of the state.
    pub fixed: Settings,
    /// Metrics and columns. More can be added, and none changed. A metric can be renamed or removed.
    pub additive: Settings,
    /// What decides only how the state is shown.
    pub shown: Settings,
    /// The names of the metrics or columns, in the order that a key's state has them.
    pub state_order: Vec<String>,
    /// The same for the rows of each stored table.
    pub columns: Vec<Vec<String>>,
}

/// What it takes for a state to follow a changed setting.
#[derive(Clone, Copy, PartialEq)]
pub enum Cost {
    /// The tables are written again from the state.
    Rewrite,
    /// That too, and earlier periods are null.
    FromNow,
    /// That too, and a metric's values are set aside.
    Removal,
    /// One metric must be replayed, or else the model.
    MetricReplay,
    Replay,
}

/// One changed setting, in words for the operator.
pub struct Difference {
    pub description: String,
    pub cost: Cost,
}

/// For each of the `new` names, its place among the `old`.
pub fn origins(old: &[String], new: &[String]) -> Vec<Option<usize>> {
    new.iter().map(|name| old.iter().position(|known| known == name)).collect()
}

impl Definition {
    /// Whether states of the two hold the same, in the same form.
    pub fn stores_like(&self, other: &Self) -> bool {
        (&self.fixed, &self.additive, &self.state_order) == (&other.fixed, &other.additive, &other.state_order)
    }

    /// The metrics that only have another name in `new`, each before that.
    pub fn renamed_metrics<'a>(&'a self, new: &'a Self) -> Vec<(&'a str, &'a str)> {
        let only_in = |own: &'a Self, other: &'a Self| {
            let own = own.additive.iter().filter(|(setting, _)| !other.additive.contains_key(*setting));
            Vec::from_iter(own.filter_map(|(setting, value)| Some((setting.strip_prefix(METRIC)?, value))))
        };
        let mut added = only_in(new, self);
        let successor = |(name, was): (&'a str, &String)| {
            let at = added.iter().position(|(_, is)| likeness(was, is) != Likeness::Different)?;
            Some((name, added.remove(at).0))
        };
        only_in(self, new).into_iter().filter_map(successor).collect()
    }

    /// Empty if the two mean the same.
    pub fn differences_to(&self, new: &Self) -> Vec<Difference> {
        let (renamed, mut differences) = (self.renamed_metrics(new), Vec::new());
        let is_renamed = |setting: &str| {
            setting.strip_prefix(METRIC).is_some_and(|name| renamed.iter().any(|(was, is)| [*was, *is].contains(&name)))
        };
        for (was, is) in &renamed {
            differences
                .push(Difference { description: format!("{METRIC}{was}: is now called {is}"), cost: Cost::Rewrite });
        }
        for (was, is, if_added, if_changed) in [
            (&self.fixed, &new.fixed, Cost::Replay, Cost::Replay),
            (&self.additive, &new.additive, Cost::FromNow, Cost::Replay),
            (&self.shown, &new.shown, Cost::Rewrite, Cost::Rewrite),
        ] {
            let settings: BTreeSet<&String> = was.keys().chain(is.keys()).collect();
            for setting in settings.into_iter().filter(|setting| !is_renamed(setting)) {
                let is_metric = if_added == Cost::FromNow && setting.starts_with(METRIC);
                let cost = match (was.get(setting), is.get(setting)) {
                    (None, _) => if_added,
                    (_, None) if is_metric => Cost::Removal,
                    (_, None) => if_changed,
                    (Some(was), Some(is)) => match likeness(was, is) {
                        Likeness::Same => continue,
                        Likeness::OtherArray if is_metric => Cost::Rewrite,
                        _ if is_metric => Cost::MetricReplay,
                        _ => if_changed,
                    },
                };
                let [was, is] =
                    [was, is].map(|side| side.get(setting).map_or("not set".into(), |to| format!("`{to}`")));
                differences.push(Difference { description: format!("{setting}: was {was}, is now {is}"), cost });
            }
        }
        if differences.is_empty() && (&self.state_order, &self.columns) != (&new.state_order, &new.columns) {
            differences
                .push(Difference { description: "its columns have another order".to_owned(), cost: Cost::Rewrite });
        }
        differences
    }
}
