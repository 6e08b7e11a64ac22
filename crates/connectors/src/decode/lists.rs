//! Which elements of a list the paths want, whatever the format.

use dayroll_core::record::position::MOST_PARTS;

use super::{Field, Found, Native, Target, offer_native};

#[derive(Clone, PartialEq)]
pub enum Selector {
    /// `[0]`
    At(usize),
    /// `[key=page]`: the first element that has this value at that path.
    Where { key: String, value: String },
    /// `unnest`
    Each,
}

impl Selector {
    /// The one that `text` starts with, and what follows it.
    pub fn parse(text: &str) -> Option<(Self, &str)> {
        let (inside, rest) = text.strip_prefix('[')?.split_once(']')?;
        let selector = match inside.split_once('=') {
            Some((key, value)) => Self::Where { key: key.to_owned(), value: value.to_owned() },
            None => Self::At(inside.parse().ok()?),
        };
        Some((selector, rest))
    }
}

/// `Plan` is a format's way to read something from an element.
#[derive(Clone)]
pub struct Selection<Plan> {
    pub selector: Selector,
    pub wanted: Plan,
    /// Finds the key of a `Where`, as column 0.
    pub key: Plan,
}

impl Selection<Field> {
    pub fn new(selector: Selector) -> Self {
        let mut key = Field::default();
        if let Selector::Where { key: path, .. } = &selector {
            key.add(path, (0, 0));
        }
        Self { selector, wanted: Field::default(), key }
    }
}

/// A field's selections in a schema's terms.
pub struct List<Plan> {
    pub selections: Vec<Selection<Plan>>,
    /// The paths that end at the list itself.
    pub targets: Vec<Target>,
}

impl<Plan> List<Plan> {
    pub fn new(field: &Field, plan: impl Fn(&Field) -> Plan) -> Self {
        let planned = |own: &Selection<Field>| Selection {
            selector: own.selector.clone(),
            wanted: plan(&own.wanted),
            key: plan(&own.key),
        };
        Self { selections: field.elements.iter().map(planned).collect(), targets: field.targets.clone() }
    }
}

/// Notes that the record has the list that `unnest` names.
pub fn start_elements(found: &mut [Found<'_>]) {
    let list = found.last_mut().expect("the list comes after the columns");
    (list.present, list.elements) = (true, Some(Vec::new()));
}

/// Keeps what `read` finds as one more element. One past the limit is enough to refuse the record.
pub fn add_element<'a, E>(
    found: &mut [Found<'a>],
    read: impl FnOnce(&mut [Found<'a>]) -> Result<(), E>,
) -> Result<(), E> {
    let width = found.len();
    let Some(elements) = found[width - 1].elements.as_mut().filter(|all| all.len() <= MOST_PARTS) else {
        return Ok(());
    };
    let mut own = vec![Found::default(); width];
    read(&mut own).map(|()| elements.push(own.into_iter().enumerate().filter(|(_, one)| one.present).collect()))
}

/// Goes through one list, and has each selection read the elements that it wants.
pub struct Walk<'s, Plan> {
    /// Those that may want a later element.
    open: Vec<&'s Selection<Plan>>,
    index: usize,
}

impl<'s, Plan> Walk<'s, Plan> {
    pub fn start(selections: &'s [Selection<Plan>], targets: &[Target], found: &mut [Found<'_>]) -> Self {
        offer_native(found, targets, Some(Native::NOT_SCALAR));
        if selections.iter().any(|selection| selection.selector == Selector::Each) {
            start_elements(found);
        }
        Self { open: selections.iter().collect(), index: 0 }
    }

    /// `read` reads the next element with a plan, as often as it is asked to.
    pub fn visit<'a, E>(
        &mut self,
        found: &mut [Found<'a>],
        mut read: impl FnMut(&Plan, &mut [Found<'a>]) -> Result<(), E>,
    ) -> Result<(), E> {
        // Selections mostly go by the same key, which is then read once.
        let (mut known_key, mut own) = (None, [Found::default()]);
        for at in (0..self.open.len()).rev() {
            let selection = self.open[at];
            let is_chosen = match &selection.selector {
                Selector::At(index) => *index == self.index,
                Selector::Where { key, value } => {
                    if known_key.replace(key) != Some(key) {
                        own[0] = Found::default();
                        read(&selection.key, &mut own)?;
                    }
                    own[0].to_text().is_some_and(|text| text == *value)
                }
                Selector::Each => add_element(found, |own| read(&selection.wanted, own)).map(|()| false)?,
            };
            if is_chosen {
                read(&self.open.swap_remove(at).wanted, found)?;
            }
        }
        self.index += 1;
        Ok(())
    }
}
