//! The columns' paths as a tree of field names, which every nested format is matched against.

use super::Column;
use super::lists::{Selection, Selector};

/// Deeper fields are rarely what a model needs, and a schema may nest for ever.
pub(super) const MOST_LEVELS: usize = 4;

/// Each path, with whether its value is known to be text.
pub type Paths = Vec<(String, bool)>;

/// (column, rank). A rank is twice the path's index, and one more where the path is taken to lead into a list or into
/// JSON in a text, so that a field which really has such a name wins.
pub type Target = (usize, usize);

/// Added to a rank, so that any path with a real value wins over it.
pub const LAST_RESORT: usize = 1 << 20;

/// Every path of every column.
pub fn paths_of(columns: &[Column]) -> impl Iterator<Item = (&str, Target)> {
    columns.iter().enumerate().flat_map(|(index, column)| {
        column.paths.iter().enumerate().map(move |(at, path)| (path.as_str(), (index, 2 * at)))
    })
}

#[derive(Clone, Default)]
pub struct Field {
    pub name: String,
    /// The paths that end here.
    pub targets: Vec<Target>,
    pub inner: Vec<Field>,
    /// What is wanted of a list here.
    pub elements: Vec<Selection<Field>>,
    /// A JSON object or array here is taken as its text.
    pub takes_json: bool,
}

/// Is shown each field that a path may end at, and whether the way there led into a list.
type Visitor<'a> = &'a mut dyn FnMut(&mut Field, bool);

/// `User ID` in a header or schema names the column `user_id`.
pub fn same_name(found: &str, path: &str) -> bool {
    let plain = |name: &str| name.trim().to_lowercase().replace([' ', '-', '\u{a0}'], "_");
    plain(found) == plain(path)
}

fn aim((column, rank): Target) -> impl FnMut(&mut Field, bool) {
    move |field, is_in_list| field.targets.push((column, rank | usize::from(is_in_list)))
}

impl Field {
    /// The record itself.
    pub fn root(columns: &[Column]) -> Self {
        let (mut root, mut element) = (Self::default(), Self::default());
        let unnest = columns.first().and_then(|column| column.unnest.as_deref());
        for (path, target) in paths_of(columns) {
            let rest = unnest.and_then(|list| path.strip_prefix(list));
            match rest.filter(|rest| rest.is_empty() || rest.starts_with(['.', '['])) {
                Some(rest) => element.follow_rest(rest, false, &mut aim(target)),
                None => root.add(path, target),
            }
        }
        if let Some(list) = unnest {
            root.add(list, (columns.len(), 0));
            root.follow(list, false, &mut |field, _| *field.element(Selector::Each) = element.clone());
        }
        root
    }

    /// `a.b` finds both `{"a": {"b": 1}}` and the flattened `{"a.b": 1}`, and `a[0]` likewise.
    pub fn add(&mut self, path: &str, target: Target) {
        self.follow(path, false, &mut aim(target));
    }

    fn follow(&mut self, path: &str, is_in_list: bool, visit: Visitor<'_>) {
        visit(self.child(path), is_in_list);
        if let Some((first, rest)) = path.split_once('.') {
            self.child(first).follow(rest, is_in_list, visit);
        }
        if let Some(at) = path.find(['.', '[']).filter(|at| Selector::parse(&path[*at..]).is_some()) {
            self.child(&path[..at]).follow_rest(&path[at..], is_in_list, visit);
        }
    }

    /// `rest` is what comes after this field's name.
    fn follow_rest(&mut self, rest: &str, is_in_list: bool, visit: Visitor<'_>) {
        match (rest.strip_prefix('.'), Selector::parse(rest)) {
            (Some(path), _) => self.follow(path, is_in_list, visit),
            (_, Some((selector, rest))) => self.element(selector).follow_rest(rest, true, visit),
            _ if rest.is_empty() => visit(self, is_in_list),
            _ => {}
        }
    }

    fn element(&mut self, selector: Selector) -> &mut Self {
        let index = self.elements.iter().position(|own| own.selector == selector).unwrap_or_else(|| {
            self.elements.push(Selection::new(selector));
            self.elements.len() - 1
        });
        &mut self.elements[index].wanted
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

    /// The paths that end further in.
    pub fn targets_inside(&self) -> Vec<Target> {
        let inside = self.inner.iter().chain(self.elements.iter().map(|selection| &selection.wanted));
        inside.flat_map(|field| [field.targets.clone(), field.targets_inside()].concat()).collect()
    }

    /// Whether a path of that column ends here or further in.
    pub fn has(&self, column: usize) -> bool {
        self.targets.iter().chain(&self.targets_inside()).any(|(own, _)| *own == column)
    }

    /// Whether a path goes on from here.
    #[inline]
    pub fn is_parent(&self) -> bool {
        !self.inner.is_empty() || !self.elements.is_empty()
    }

    pub fn is_unused(&self) -> bool {
        self.targets.is_empty() && !self.is_parent()
    }

    /// What is wanted of a schema's field: by its exact name or, if none of its `siblings` has that, one like it.
    pub fn wanted_of<'s>(&self, name: &str, siblings: impl Iterator<Item = &'s str> + Clone) -> Option<&Self> {
        let is_alike =
            |field: &&Self| same_name(name, &field.name) && !siblings.clone().any(|other| other == field.name);
        self.inner.iter().find(|field| field.name == name).or_else(|| self.inner.iter().find(is_alike))
    }
}
