//! A role's data directory: used by one process at a time, and marked with its format.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The version of everything stored in a data directory.
pub const FORMAT_VERSION: u32 = 1;

const LOCK_FILE: &str = "LOCK";
const FORMAT_FILE: &str = "FORMAT";

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error("data directory {} is locked: another process is using it", .0.display())]
    Locked(PathBuf),
    #[error("data directory {} holds {found:?}, but this process needs {expected:?}", path.display())]
    Format { path: PathBuf, found: String, expected: String },
    #[error("cannot use data directory {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

/// An open data directory. The lock lasts until this is dropped or the process ends.
#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    /// Creates the directory if need be, locks it, and checks that it belongs to `role` (such as
    /// `kv-node`) and has the present format.
    pub fn open(path: &Path, role: &str) -> Result<Self, DataDirError> {
        let failed = |cause| DataDirError::Io { path: path.to_owned(), cause };
        fs::create_dir_all(path).map_err(failed)?;
        let lock =
            File::options().create(true).append(true).open(path.join(LOCK_FILE)).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(DataDirError::Locked(path.to_owned())),
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        }
        let expected = format!("copra {role} format {FORMAT_VERSION}");
        match fs::read_to_string(path.join(FORMAT_FILE)) {
            Ok(found) if found.trim() == expected => {}
            Ok(found) => {
                let found = found.trim().to_owned();
                return Err(DataDirError::Format { path: path.to_owned(), found, expected });
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                write_format(path, &expected).map_err(failed)?;
            }
            Err(cause) => return Err(failed(cause)),
        }
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn write_format(directory: &Path, format: &str) -> io::Result<()> {
    let temporary = directory.join(FORMAT_FILE).with_extension("new");
    let mut file = File::create(&temporary)?;
    writeln!(file, "{format}")?;
    file.sync_all()?;
    fs::rename(temporary, directory.join(FORMAT_FILE))?;
    sync_with_parent(directory)
}

/// Makes a directory's entries durable, and its own entry in its parent.
pub(crate) fn sync_with_parent(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()?;
    match File::open(directory.join("..")) {
        // A parent that we may not read is not one that we have just written to.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        parent => parent?.sync_all(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_has_one_user_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("new/kv");
        let first = DataDir::open(&path, "kv-node").unwrap();
        assert!(matches!(DataDir::open(&path, "kv-node"), Err(DataDirError::Locked(_))));
        drop(first);
        assert_eq!(DataDir::open(&path, "kv-node").unwrap().path(), path);
    }

    #[test]
    fn another_role_or_format_is_refused() {
        let root = tempfile::tempdir().unwrap();
        DataDir::open(root.path(), "kv-node").unwrap();
        let error = DataDir::open(root.path(), "coordinator").unwrap_err().to_string();
        assert!(error.contains("holds \"copra kv-node format 1\""), "{error}");
        fs::write(root.path().join(FORMAT_FILE), "copra kv-node format 2\n").unwrap();
        assert!(matches!(DataDir::open(root.path(), "kv-node"), Err(DataDirError::Format { .. })));
    }
}
