//! Local file operations that survive a crash or a power cut.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// Makes a file's content, or a folder's entries, durable.
pub fn sync(path: &Path) -> io::Result<()> {
    fs_err::File::open(path)?.sync_all()
}

/// Like [`sync`] for paths on one file system. Many small syncs cost more than one of the whole.
pub fn sync_many(paths: &[PathBuf]) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if paths.len() > 64 {
        return Ok(rustix::fs::syncfs(fs_err::File::open(&paths[0])?.file())?);
    }
    paths.iter().try_for_each(|path| sync(path))
}

/// Appends to a file that is to be synced later. Linux is asked to start on it now, so the sync waits less.
pub fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = std::fs::File::options().create(true).append(true).open(path)?;
    file.write_all(bytes)?;
    crate::activity::note();
    #[cfg(target_os = "linux")]
    crate::writeback::note_growth(path, bytes.len() as u64, io::Seek::stream_position(&mut file)?);
    Ok(())
}

/// Creates a folder and any missing parents, durably.
pub fn create_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_folder(parent)?;
    fs_err::create_dir_all(path)?;
    sync(parent)
}

/// After a crash the file holds either its old content or all of the new.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let mut file = fs_err::File::create(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs_err::rename(&draft, path)?;
    sync(path.parent().expect("a file lies in a folder"))
}

/// Puts the folder `new` at `target` in one step. What was at `target` is left at `new`, if anywhere.
pub fn swap_folder(new: &Path, target: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    use rustix::io::Errno;
    match renameat_with(CWD, new, CWD, target, RenameFlags::EXCHANGE) {
        Ok(()) => Ok(()),
        Err(Errno::NOENT) => fs_err::rename(new, target),
        // NFS and some FUSE mounts cannot exchange. There the folder is absent for a moment, but never mixed.
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => {
            let aside = new.with_extension("old");
            missing_is_fine(fs_err::rename(target, &aside))?;
            fs_err::rename(new, target)?;
            remove_folder(&aside)
        }
        Err(error) => Err(io::Error::other(format!("cannot replace {}: {error}", target.display()))),
    }
}

/// With all that it holds. A missing one is no error.
pub fn remove_folder(path: &Path) -> io::Result<()> {
    missing_is_fine(fs_err::remove_dir_all(path)).map(drop)
}

/// `None` in place of "not found".
pub fn missing_is_fine<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Reads a JSON file of ours that has a `version`, refusing one from a later dayroll. `None` if it is absent.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<Option<T>> {
    let bytes = missing_is_fine(fs_err::read(path))?;
    bytes.map(|bytes| parse_versioned(&bytes, &path.display().to_string(), newest)).transpose()
}

/// Reads JSON whose `version` is at most `newest`.
pub fn parse_versioned<T: DeserializeOwned>(bytes: &[u8], name: &str, newest: u32) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Header {
        version: u32,
    }
    let damaged = || format!("{name} is damaged; restore it from a backup");
    let Header { version } = serde_json::from_slice(bytes).with_context(damaged)?;
    check_version(name, version, newest)?;
    serde_json::from_slice(bytes).with_context(damaged)
}

/// Refuses what a newer dayroll has written.
pub fn check_version(name: &str, version: u32, newest: u32) -> Result<()> {
    ensure!(
        version <= newest,
        "{name} has format version {version}, and this dayroll reads up to {newest}\n  Use the newer dayroll that wrote it."
    );
    Ok(())
}

/// Fails if `folder` could be neither written nor created. Changes nothing.
pub fn check_writable(folder: &Path) -> Result<()> {
    let existing = folder.ancestors().find(|above| above.exists()).unwrap_or(folder);
    ensure!(existing.is_dir(), "{} is not a folder", existing.display());
    rustix::fs::access(existing, rustix::fs::Access::WRITE_OK)
        .with_context(|| format!("cannot write to {}", existing.display()))
}

/// UTF-8, or what a byte-order mark says.
pub fn read_text(path: &Path) -> std::io::Result<String> {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let text = std::io::read_to_string(decoder.strip_bom(true).build(fs_err::File::open(path)?));
    text.map_err(|error| std::io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}
