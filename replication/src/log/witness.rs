//! The file `SYNCED`, which says how far the log is known to have been synced. This is stored format.
//!
//! At start `raft-engine` cuts its last file at the first batch that fails its checksum. That is right
//! for a write that a crash tore, and loses acknowledged entries if the disk flipped a bit. So synced
//! writes are numbered, in the log itself, and a log that ends before the number here is refused.
//!
//! The number is written after the sync and by a thread of its own. It may lag but never leads, so
//! a crash at any moment leaves a file that a sound log satisfies.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const FORMAT: u32 = 1;
/// How far the file lags when the process is killed.
const WRITE_INTERVAL: Duration = Duration::from_millis(20);
/// How far it lags when the power is cut.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

fn encode(number: u64) -> Vec<u8> {
    let mut record = [&FORMAT.to_be_bytes()[..], &number.to_be_bytes()].concat();
    record.extend(crc32fast::hash(&record).to_be_bytes());
    record
}

fn decode(record: &[u8]) -> Option<u64> {
    let number = u64::from_be_bytes(record.get(4..12)?.try_into().ok()?);
    (record == encode(number)).then_some(number)
}

pub(super) struct Witness {
    synced: Arc<AtomicU64>,
    /// `None` only while dropping.
    writer: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Witness {
    /// `found` is the number of the last write in the log, which must be synced by now.
    pub fn open(path: &Path, found: u64) -> io::Result<Self> {
        let record = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            record => record?,
        };
        match decode(&record) {
            Some(synced) if synced > found => {
                return Err(io::Error::other(format!(
                    "the Raft log is damaged and has lost acknowledged writes: it ends at write \
                     {found}, but {} shows that write {synced} was synced",
                    path.display()
                )));
            }
            None if found > 0 => {
                tracing::warn!("{} is unreadable, so the log's end is not checked", path.display());
            }
            _ => {}
        }
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let record = encode(found);
        file.write_all_at(&record, 0)?;
        file.set_len(record.len() as u64)?;
        file.sync_all()?;

        let synced = Arc::new(AtomicU64::new(found));
        let ((wake, woken), number) = (mpsc::sync_channel(1), synced.clone());
        let thread = thread::Builder::new().name("log-witness".to_owned());
        let thread = thread.spawn(move || keep_up(&file, &number, &woken))?;
        Ok(Self { synced, writer: Some((wake, thread)) })
    }

    pub fn last(&self) -> u64 {
        self.synced.load(SeqCst)
    }

    /// Never waits.
    pub fn note(&self, synced: u64) {
        self.synced.store(synced, SeqCst);
        if let Some((wake, _)) = &self.writer {
            // If the channel is full, the thread is about to look anyway.
            let _ = wake.try_send(());
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.writer.take() {
            drop(wake);
            let _ = thread.join();
        }
    }
}

fn keep_up(file: &File, synced: &AtomicU64, woken: &Receiver<()>) {
    let mut unsynced_since: Option<Instant> = None;
    loop {
        let event = match unsynced_since {
            Some(since) => woken.recv_timeout(SYNC_INTERVAL.saturating_sub(since.elapsed())),
            None => woken.recv().map_err(RecvTimeoutError::from),
        };
        let is_last = event == Err(RecvTimeoutError::Disconnected);
        let mut written = file.write_all_at(&encode(synced.load(SeqCst)), 0);
        if is_last || unsynced_since.get_or_insert_with(Instant::now).elapsed() >= SYNC_INTERVAL {
            written = written.and_then(|()| file.sync_data());
            unsynced_since = None;
        }
        if let Err(error) = written {
            tracing::warn!("cannot record how far the Raft log is synced: {error}");
        }
        if is_last {
            return;
        }
        thread::sleep(WRITE_INTERVAL);
    }
}
