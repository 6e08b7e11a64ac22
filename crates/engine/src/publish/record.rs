//! What a sink has done, as the manifest is to note it. No I/O.

use dayroll_core::table::Partition;
use dayroll_core::table::row::Rows;
use dayroll_state::Manifest;
use dayroll_state::in_flight::InFlight;
use dayroll_state::manifest::{Published, TableProgress};

/// One step of a sink's progress.
pub enum Record {
    /// Tables, each with what the sink answered. What was published under another answer is forgotten.
    Claimed(Vec<(String, String)>),
    /// A transaction.
    Committed {
        /// Each after its table's name. `None` was removed.
        partitions: Vec<(String, Partition, Option<Published>)>,
        /// Rows for `publications`.
        log: Rows,
    },
    /// The sink's own files have no erased key.
    Purged,
}

impl Record {
    /// To a manifest in which nothing has been invalidated since the record's checkpoint.
    pub(super) fn apply(&self, manifest: &mut Manifest, sink: &str) {
        match self {
            Self::Claimed(claims) => {
                for (table, claim) in claims {
                    let progress = manifest.progress_mut(sink, table);
                    if progress.claim != *claim {
                        *progress = TableProgress { claim: claim.clone(), ..TableProgress::default() };
                    }
                }
            }
            Self::Committed { partitions, .. } => {
                for (table, partition, published) in partitions {
                    let known = &mut manifest.progress_mut(sink, table).partitions;
                    match published {
                        Some(published) => known.insert(*partition, published.clone()),
                        None => known.remove(partition),
                    };
                }
            }
            Self::Purged => drop(manifest.unpurged.remove(sink)),
        }
    }

    /// What holds of it now that the state has gone on. A partition that was invalidated meanwhile is in the sink, but
    /// void. Late events need nothing here, since their generation is later than the record's.
    pub(super) fn after(mut self, in_flight: &InFlight, sink: &str) -> Option<Self> {
        match &mut self {
            Self::Claimed(_) => {}
            Self::Committed { partitions, .. } => {
                for (table, partition, published) in partitions {
                    if published.is_some() && !in_flight.is_intact(sink, table, *partition) {
                        *published = Some(Published::default());
                    }
                }
            }
            Self::Purged => in_flight.knows_all_erasures(sink).then_some(())?,
        }
        Some(self)
    }
}
