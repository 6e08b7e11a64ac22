//! Notices a file that was read and is gone, beside a new one in the same dated folder. That may be a rerun or a
//! compaction upstream, whose records would then count twice. No I/O.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use dayroll_core::error::Rerun;
use dayroll_core::position::FilesRead;

use super::dates::date_in;

/// `on_replaced`
#[derive(Clone, Copy, PartialEq)]
pub enum OnReplaced {
    Stop,
    Reread,
    Append,
}

/// The folder that a file lies in, if its path has a date.
pub fn dated_folder(name: &str) -> Option<&str> {
    name.rsplit_once('/').map(|(folder, _)| folder).filter(|folder| date_in(folder).is_some())
}

/// Fails for a file that has changed other than by growing. In a dated folder that is a rerun too.
pub fn refuse_changed(setting: Option<OnReplaced>, changed: &[String]) -> Result<()> {
    let Some(name) = changed.first() else { return Ok(()) };
    if let Some(day) = dated_folder(name).and_then(date_in).filter(|_| setting == Some(OnReplaced::Reread)) {
        bail!(Rerun { day, cause: format!("file {name} has changed since it was read") });
    }
    let day = date_in(name).map_or("DAY".to_owned(), |day| day.to_string());
    bail!(
        "file {name} has changed since it was read, other than by growing\n  \
         If it holds new records only, give it a new name. If it corrects the old ones, read its days again:\n  \
         dayroll backfill --reread --from {day} --to {day}\n  \
         `dayroll backfill --replay` says which days a rebuild of every model replaces, and this does it: \
         dayroll backfill --replay --force"
    )
}

/// Returns a warning where the setting is left out. The `listed` files are about to be read, unless they have been.
pub fn check<'a>(
    setting: Option<OnReplaced>,
    read: &FilesRead,
    listed: impl Iterator<Item = &'a String>,
) -> Result<Option<String>> {
    if setting == Some(OnReplaced::Append) || read.gone.is_empty() {
        return Ok(None);
    }
    let unread = listed.filter(|name| !read.present.contains_key(*name));
    let unread = BTreeMap::from_iter(unread.filter_map(|name| Some((dated_folder(name)?, name))));
    let replaced = read.missed().filter(|(_, mark)| mark.lines > 0).find_map(|(old, _)| {
        let (folder, new) = unread.get_key_value(old.rsplit_once('/')?.0)?;
        Some((old, new, date_in(folder)?))
    });
    let Some((old, new, day)) = replaced else { return Ok(None) };
    let found = format!("file {old} is gone since it was read, and {new} is new beside it");
    let reread = format!("If it takes that one's place: dayroll backfill --reread --from {day} --to {day}");
    match setting {
        None => Ok(Some(format!(
            "{found}, so its records are added. {reread} --force. \
             Set the source's `on_replaced` to \"stop\", \"reread\" or \"append\""
        ))),
        Some(OnReplaced::Reread) => bail!(Rerun { day, cause: found }),
        _ => {
            bail!("{found}\n  {reread}\n  If it holds new records only, set the source's `on_replaced` to \"append\".")
        }
    }
}
