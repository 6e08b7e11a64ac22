//! A TOML file with `--set` applied, read key by key so that every error has its line.
//! Errors name keys but never print a line of the file, which may hold a secret.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{suggest, usage};

/// Looks up an environment variable.
pub(crate) type Variables = fn(&str) -> Option<String>;

/// Names the place of an offset in the text.
type PlaceOf<'a> = &'a dyn Fn(usize) -> String;

/// A value, list or table of the file, which knows where it was written.
#[derive(Clone, Debug)]
pub struct Item {
    /// Such as `dayroll.toml, line 12` or `--set`.
    place: String,
    /// Such as `models.users.length`.
    path: String,
    content: Content,
    variables: Variables,
}

#[derive(Clone, Debug)]
enum Content {
    /// Any scalar, as text. Its reader decides what it must be, so `length = "${DAYS}"` works.
    Scalar(String),
    List(Vec<Item>),
    Table(Vec<(String, Item)>),
}

fn join(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
}

impl Item {
    /// The root table. `file` is what errors call it, and `variables` fills in `${VAR}` when a value is read.
    pub fn parse(file: &str, text: &str, variables: Variables) -> Result<Self> {
        let place = |offset: usize| {
            format!("{file}, line {}", 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count())
        };
        let table = DeTable::parse(text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let start = text.get(..at).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
            let line = text[start..].lines().next().unwrap_or_default();
            let is_typeset = line.contains(['\u{a0}', '“', '”', '‘', '’']);
            let hint = if is_typeset { "; the line has a no-break space or a curly quote" } else { "" };
            usage(format!("{}: {}{hint}", place(at), error.message()))
        })?;
        let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        Ok(Self { place: file.to_owned(), ..Self::convert(&root, String::new(), &place, variables) })
    }

    fn convert(value: &Spanned<DeValue<'_>>, path: String, place: PlaceOf<'_>, variables: Variables) -> Self {
        let content = match value.get_ref() {
            DeValue::String(text) => Content::Scalar(text.to_string()),
            DeValue::Integer(number) => Content::Scalar(number.to_string()),
            DeValue::Float(number) => Content::Scalar(number.to_string()),
            DeValue::Boolean(value) => Content::Scalar(value.to_string()),
            DeValue::Datetime(time) => Content::Scalar(time.to_string()),
            DeValue::Array(items) => {
                let item = |(at, item)| Self::convert(item, format!("{path}.{at}"), place, variables);
                Content::List(items.iter().enumerate().map(item).collect())
            }
            DeValue::Table(entries) => {
                let entry = |(key, value): (&Spanned<toml::de::DeString<'_>>, _)| {
                    let item = Self::convert(value, join(&path, key.get_ref()), place, variables);
                    (key.get_ref().to_string(), Self { place: place(key.span().start), ..item })
                };
                Content::Table(entries.iter().map(entry).collect())
            }
        };
        Self { place: place(value.span().start), path, content, variables }
    }

    /// Applies `a.b=value`. A list or table is written as in TOML; anything else may go without quotes.
    pub fn set(&mut self, assignment: &str) -> Result<()> {
        let (path, text) = assignment.split_once('=').ok_or_else(|| usage("--set takes KEY=VALUE"))?;
        let (variables, mut item) = (self.variables, self);
        for key in path.trim().split('.') {
            let path = join(&item.path, key);
            let missing = usage(format!("--set: {path} does not exist"));
            item = match &mut item.content {
                Content::Table(entries) => {
                    let at = entries.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
                        let content = Content::Table(Vec::new());
                        entries.push((key.to_owned(), Self { place: "--set".to_owned(), path, content, variables }));
                        entries.len() - 1
                    });
                    &mut entries[at].1
                }
                Content::List(items) => key.parse().ok().and_then(|at: usize| items.get_mut(at)).ok_or(missing)?,
                Content::Scalar(_) => return Err(missing),
            };
        }
        item.place = "--set".to_owned();
        item.content = match DeValue::parse(text) {
            Ok(value) if text.starts_with(['[', '{', '"', '\'']) => {
                Self::convert(&value, item.path.clone(), &|_| "--set".to_owned(), variables).content
            }
            _ => Content::Scalar(text.to_owned()),
        };
        Ok(())
    }

    /// A usage error that starts with this item's place and key.
    pub fn error(&self, message: impl Display) -> anyhow::Error {
        let separator = if self.path.is_empty() { "" } else { ": " };
        usage(format!("{}: {}{separator}{message}", self.place, self.path))
    }

    /// For a key that takes either a value or a table.
    pub fn is_table(&self) -> bool {
        matches!(self.content, Content::Table(_))
    }

    /// A table's keys and values; an error for anything else.
    pub fn entries(&self) -> Result<&[(String, Item)]> {
        if let Content::Table(entries) = &self.content { Ok(entries) } else { Err(self.error("expected a table")) }
    }

    /// A list's items. A single value counts as a list of one.
    pub fn items(&self) -> &[Item] {
        if let Content::List(items) = &self.content { items } else { std::slice::from_ref(self) }
    }

    /// Checks that this is a table with no keys but `allowed`.
    pub fn allow(&self, allowed: &[&str]) -> Result<&Self> {
        match self.entries()?.iter().find(|(key, _)| !allowed.contains(&key.as_str())) {
            Some((key, item)) => Err(item.error(format!("unknown key; {}", suggest(key, allowed.iter().copied())))),
            None => Ok(self),
        }
    }

    /// `None` also if this is no table.
    pub fn get(&self, key: &str) -> Option<&Item> {
        self.entries().ok()?.iter().find(|(name, _)| name == key).map(|(_, item)| item)
    }

    /// The error for a missing key points at a likely typo, if there is one.
    pub fn require(&self, key: &str) -> Result<&Item> {
        let entries = self.entries()?;
        self.get(key).ok_or_else(|| match entries.iter().find(|(name, _)| strsim::osa_distance(name, key) == 1) {
            Some((_, typo)) => typo.error(format!("unknown key; did you mean \"{key}\"?")),
            None => self.error(format!("the key \"{key}\" is missing")),
        })
    }

    /// Reads the key with `read`, if it is there.
    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Item) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The table under `key` with no keys but `allowed`; an empty one if it is absent.
    pub fn section(&self, key: &str, allowed: &[&str]) -> Result<Item> {
        let empty = || Self { path: join(&self.path, key), content: Content::Table(Vec::new()), ..self.clone() };
        self.get(key).map_or_else(|| Ok(empty()), |section| section.allow(allowed).cloned())
    }

    /// A single value, with its variables expanded.
    pub fn text(&self) -> Result<String> {
        let Content::Scalar(text) = &self.content else { return Err(self.error("expected a single value")) };
        expand(text, self.variables).map_err(|why| self.error(why))
    }

    /// Reads the text with `read`, and gives its error this item's place.
    pub fn read<T, E: Display>(&self, read: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        read(&self.text()?).map_err(|why| self.error(why))
    }

    /// Reads the text with `FromStr`.
    pub fn parsed<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.read(str::parse)
    }

    /// The error names the range.
    pub fn number<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Result<T> {
        let number = self.text()?.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| self.error(format!("expected a number from {} to {}", range.start(), range.end())))
    }

    /// Such as `90s` or `6h`.
    pub fn duration(&self) -> Result<Duration> {
        self.read(|text| {
            humantime::parse_duration(text).map_err(|_| "expected a duration such as \"90s\", \"15m\" or \"6h\"")
        })
    }

    /// A local path, which may be relative to `folder`.
    pub fn path(&self, folder: &Path) -> Result<PathBuf> {
        self.read(|text| match text {
            "" => Err("the path is empty"),
            _ if text.contains("://") => Err("expected a local path, not a URL"),
            _ => Ok(folder.join(text)),
        })
    }

    /// What the text names among `choices`. The error suggests the closest.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.read(|text| match choices.iter().find(|(name, _)| *name == text) {
            Some((_, choice)) => Ok(*choice),
            None => Err(format!("unknown value \"{text}\"; {}", suggest(text, choices.iter().map(|(name, _)| *name)))),
        })
    }
}

/// Replaces `${VAR}` and `${VAR:-default}`. `$${` stands for `${` itself.
fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded += before;
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let (inside, after) =
            after.split_once('}').ok_or("\"${\" has no closing \"}\"; write \"$${\" to keep it as text")?;
        expanded += &match inside.split_once(":-") {
            Some((name, default)) => variable(name).filter(|value| !value.is_empty()).unwrap_or(default.to_owned()),
            None => variable(inside).ok_or_else(|| format!("the environment variable {inside} is not set"))?,
        };
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_once() {
        let variable = |name: &str| (name == "A").then(|| "${B}".to_owned());
        assert_eq!(expand("$x ${A} ${B:-h:1} $${A}", variable).as_deref(), Ok("$x ${B} h:1 ${A}"));
        assert_eq!(expand("${B}", variable), Err("the environment variable B is not set".to_owned()));
    }

    #[test]
    fn set_reaches_into_tables_and_lists() {
        let mut root = Item::parse("f", "a = [{ b = 1 }]", |_| None).unwrap();
        for assignment in ["a.0.b=x=y", "c.d=[1, 2]"] {
            root.set(assignment).unwrap();
        }
        assert_eq!(root.require("a").unwrap().items()[0].require("b").unwrap().text().unwrap(), "x=y");
        assert_eq!(root.require("c").unwrap().require("d").unwrap().items().len(), 2);
        assert!(root.set("a.1.b=2").is_err());
    }
}
