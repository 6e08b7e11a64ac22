//! Conversions between stored and live structs. They name every field, so a live struct that changes does not compile.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use dayroll_core::calendar::{Day, Instant};
use dayroll_core::model::erased::KeyDigest;
use dayroll_core::period::Period;
use dayroll_core::position::{Ends, Offset};
use dayroll_core::record::position::Origin;
use dayroll_core::table::{Epoch, Generation, Partition};

/// The stored form of `Live`.
pub(crate) trait Stores<Live> {
    fn store(live: &Live) -> Self;
    fn load(self) -> Live;
}

/// Declares stored types, each with its conversions from and to the live type after `for`. A field has the same
/// name in both, unless `as` gives the live one. A live field after `without` is not stored.
macro_rules! stored {
    (enum $name:ident for $module:ident::$live:ident { $($variant:ident $(($value:ident: $type:ty))?),* }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum $name { $($variant $(($type))?),* }

        impl Stores<$module::$live> for $name {
            fn store(live: &$module::$live) -> Self {
                match *live { $($module::$live::$variant $(($value))? => Self::$variant $(($value))?),* }
            }
            fn load(self) -> $module::$live {
                match self { $(Self::$variant $(($value))? => $module::$live::$variant $(($value))?),* }
            }
        }
    };
    ($($(#[$derive:meta])* struct $name:ident for $live:path {
        $($(#[$serde:meta])* $field:ident $(as $renamed:ident)?: $type:ty),* $(,)?
    } $(without $unstored:ident)?)*) => {$(
        $(#[$derive])*
        #[derive(serde::Serialize, serde::Deserialize)]
        pub(crate) struct $name { $($(#[$serde])* $field: $type),* }

        impl Stores<$live> for $name {
            fn store($live { $($($renamed:)? $field,)* $($unstored: _)? }: &$live) -> Self {
                Self { $($field: Stores::store($field)),* }
            }
            fn load(self) -> $live {
                $(let $field = Stores::load(self.$field);)*
                $live { $($($renamed:)? $field,)* $($unstored: Default::default())? }
            }
        }
    )*};
}
pub(super) use stored;

/// Types that are their own stored form, which each version's sample pins.
macro_rules! shared {
    ($($type:ty),*) => {$(
        impl Stores<Self> for $type {
            fn store(live: &Self) -> Self {
                live.clone()
            }
            fn load(self) -> Self {
                self
            }
        }
    )*};
}

shared!(bool, u16, u32, u64, i64, String, Day, Instant, Period, Partition, Generation, Epoch, Range<Offset>, Origin);
// The list of erased keys can be long, and a checkpoint does not copy it.
shared!(BTreeSet<String>, BTreeSet<Day>, BTreeSet<Partition>, Arc<Vec<KeyDigest>>);

impl<L, S: Stores<L>> Stores<Option<L>> for Option<S> {
    fn store(live: &Option<L>) -> Self {
        live.as_ref().map(S::store)
    }
    fn load(self) -> Option<L> {
        self.map(S::load)
    }
}

impl<L, S: Stores<L>> Stores<Vec<L>> for Vec<S> {
    fn store(live: &Vec<L>) -> Self {
        live.iter().map(S::store).collect()
    }
    fn load(self) -> Vec<L> {
        self.into_iter().map(S::load).collect()
    }
}

impl<K: Clone + Ord, L, S: Stores<L>> Stores<BTreeMap<K, L>> for BTreeMap<K, S> {
    fn store(live: &BTreeMap<K, L>) -> Self {
        live.iter().map(|(key, value)| (key.clone(), S::store(value))).collect()
    }
    fn load(self) -> BTreeMap<K, L> {
        self.into_iter().map(|(key, value)| (key, value.load())).collect()
    }
}

impl<K: Clone, L, S: Stores<L>> Stores<(K, L)> for (K, S) {
    fn store((first, second): &(K, L)) -> Self {
        (first.clone(), S::store(second))
    }
    fn load(self) -> (K, L) {
        (self.0, self.1.load())
    }
}

impl Stores<Ends> for BTreeMap<String, u64> {
    fn store(live: &Ends) -> Self {
        live.0.clone()
    }
    fn load(self) -> Ends {
        Ends(self)
    }
}
