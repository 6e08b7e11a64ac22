//! Version 1 of `checkpoint.json`, `replay.json` and the checkpoint store's entries: version 2 with fewer fields.

pub(crate) mod running;

use crate::manifest::Manifest;

/// Fills in what the defaults of the absent fields do not say.
pub(super) fn migrate(manifest: &mut Manifest) {
    for files in manifest.sources.values_mut().map(|source| &mut source.position.files) {
        let marks = files.present.values_mut().chain(files.gone.iter_mut().map(|(_, mark)| mark));
        marks.for_each(|mark| mark.needs_dashed_date = true);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use crate::manifest::{Entry, Manifest};
    use crate::stored::{Document, read, write};

    #[track_caller]
    fn assert_keeps(new: &Value, old: &Value) {
        match (new, old) {
            (Value::Object(new), Value::Object(old)) => {
                old.iter().for_each(|(name, old)| assert_keeps(&new[name], old))
            }
            (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
                new.iter().zip(old).for_each(|(new, old)| assert_keeps(new, old))
            }
            _ => assert_eq!(new, old),
        }
    }

    fn assert_opens_whole<D: Document>(content: &Value, crc32: u32) {
        let file = format!(r#"{{"version":1,"crc32":{crc32},"checkpoint":{content}}}"#);
        let mut live: D = read(file.as_bytes(), "the sample").unwrap();
        assert_keeps(&serde_json::from_slice::<Value>(&write(&live).unwrap()).unwrap()["checkpoint"], content);
        let files = &live.manifest_mut().sources["events"].position.files;
        assert_eq!(Vec::from_iter(files.marks().map(|mark| mark.needs_dashed_date)), [true, true]);
    }

    #[test]
    fn it_opens_whole_and_its_files_keep_their_times() {
        let entry: Value = serde_json::from_str(include_str!("entry.json")).unwrap();
        assert_opens_whole::<Entry>(&entry, 649_984_076);
        assert_opens_whole::<Manifest>(&entry["manifest"], 3_203_101_085);
    }
}
