//! A configuration on its way to a machine that has neither its file nor its environment variables.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Config;

thread_local! {
    /// Those that have been looked up, or that stand in for the environment.
    static VARIABLES: RefCell<BTreeMap<String, String>> = const { RefCell::new(BTreeMap::new()) };
}

/// It holds the secrets that the configuration names, so it is neither stored nor logged.
#[derive(Serialize, Deserialize)]
pub struct Portable {
    file: String,
    text: String,
    folder: PathBuf,
    overrides: Vec<String>,
    variables: BTreeMap<String, String>,
}

impl Portable {
    /// Beside the configuration itself.
    pub fn load(file: &Path, overrides: &[String], accepted_gaps: Vec<String>) -> Result<(Config, Self)> {
        let noting = |name: &str| {
            let note =
                |value: &String| drop(VARIABLES.with_borrow_mut(|all| all.insert(name.to_owned(), value.clone())));
            std::env::var(name).ok().inspect(note)
        };
        let ((text, folder), file) = (super::text_and_folder(file)?, file.display().to_string());
        let config = Config::read((&file, &text, &folder), overrides, noting, accepted_gaps)?;
        Ok((config, Self { file, text, folder, overrides: overrides.to_vec(), variables: VARIABLES.take() }))
    }

    /// With `dir` as `state.dir`. Where this machine lacks the file's folder, paths are relative to the working one.
    pub fn open(self, dir: &Path) -> Result<Config> {
        const DIR: &str = "DAYROLL_TASK_FOLDER";
        let Self { file, text, folder, mut overrides, mut variables } = self;
        variables.insert(DIR.to_owned(), std::path::absolute(dir)?.display().to_string());
        overrides.push(format!("state.dir=${{{DIR}}}"));
        VARIABLES.set(variables);
        let folder = if folder.is_dir() { folder } else { std::env::current_dir()? };
        let variable = |name: &str| VARIABLES.with_borrow(|all| all.get(name).cloned());
        Config::read((&file, &text, &folder), &overrides, variable, Vec::new())
    }
}
