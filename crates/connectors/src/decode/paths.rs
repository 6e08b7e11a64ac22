//! The columns' paths as a tree of field names, which every nested format is matched against.

use super::Column;

/// Deeper fields are rarely what a model needs, and a schema may nest for ever.
pub(super) const MOST_LEVELS: usize = 4;

/// Each path, with whether its value is known to be text.
pub type Paths = Vec<(String, bool)>;

/// (column, index among its paths)
pub type Target = (usize, usize);

/// Every path of every column.
pub fn paths_of(columns: &[Column]) -> impl Iterator<Item = (&str, Target)> {
    columns.iter().enumerate().flat_map(|(index, column)| {
        column.paths.iter().enumerate().map(move |(rank, path)| (path.as_str(), (index, rank)))
    })
}

#[derive(Clone, Default)]
pub struct Field {
    pub name: String,
    /// The paths that end here.
    pub targets: Vec<Target>,
    pub inner: Vec<Field>,
    /// A JSON object or array here is taken as its text.
    pub takes_json: bool,
}

/// `User ID` in a header or schema names the column `user_id`.
pub fn same_name(found: &str, path: &str) -> bool {
    let plain = |name: &str| name.trim().to_lowercase().replace([' ', '-', '\u{a0}'], "_");
    plain(found) == plain(path)
}

impl Field {
    /// The record itself.
    pub fn root(columns: &[Column]) -> Self {
        let mut root = Self::default();
        paths_of(columns).for_each(|(path, target)| root.add(path, target));
        root
    }

    /// `a.b` finds both `{"a": {"b": 1}}` and the flattened `{"a.b": 1}`.
    pub fn add(&mut self, path: &str, target: Target) {
        self.child(path).targets.push(target);
        if let Some((first, rest)) = path.split_once('.') {
            self.child(first).add(rest, target);
        }
    }

    fn child(&mut self, name: &str) -> &mut Self {
        let index = self.inner.iter().position(|field| field.name == name).unwrap_or_else(|| {
            self.inner.push(Self { name: name.to_owned(), ..Self::default() });
            self.inner.len() - 1
        });
        &mut self.inner[index]
    }

    /// Takes a field out of the tree. It is empty if no path has it.
    pub fn detach(&mut self, name: &str) -> Self {
        self.inner.extract_if(.., |field| field.name == name).next().unwrap_or_default()
    }

    /// Whether a path of that column ends here or below.
    pub fn has(&self, column: usize) -> bool {
        self.targets.iter().any(|(own, _)| *own == column) || self.inner.iter().any(|field| field.has(column))
    }

    pub fn is_unused(&self) -> bool {
        self.targets.is_empty() && self.inner.is_empty()
    }

    /// What is wanted of a schema's field: by its exact name or, if none of its `siblings` has that, one like it.
    pub fn wanted_of<'s>(&self, name: &str, siblings: impl Iterator<Item = &'s str> + Clone) -> Option<&Self> {
        let is_alike =
            |field: &&Self| same_name(name, &field.name) && !siblings.clone().any(|other| other == field.name);
        self.inner.iter().find(|field| field.name == name).or_else(|| self.inner.iter().find(is_alike))
    }
}
