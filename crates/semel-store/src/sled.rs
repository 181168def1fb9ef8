//! sled 0.34, with what it needs to survive a power cut.
//!
//! On Linux its `flush` calls `sync_file_range`, which is not a sync, and it puts large pages in
//! files of their own that it never syncs. So values are cut into small pieces, and we sync its one
//! data file ourselves.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;

use crate::{Space, Store, StoreError, Write};

const PIECE: usize = 64 << 10;
/// The first byte of the key of every piece but the first. Other keys start with their space.
const PIECE_TAG: u8 = 0xFF;

pub(crate) struct Sled {
    db: sled::Db,
    file: File,
    /// Keeps a reader from joining pieces of two different values.
    pieces: RwLock<()>,
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        Self::Io(error.into())
    }
}

impl Sled {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        fs::create_dir_all(path)?;
        // A failed open leaves these behind, and they then read as corruption.
        for entry in fs::read_dir(path)? {
            let file = entry?.path();
            if file.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(file)?;
            }
        }
        wait_for_release(&path.join("db"));
        // With smaller segments a full disk can hang sled, and torn writes can lose the store.
        let db = sled::Config::new()
            .path(path)
            .segment_size(16 << 20)
            .cache_capacity(32 << 20)
            .mode(sled::Mode::LowSpace)
            .open()?;
        db.flush()?;
        for file in [path.join("db"), path.join("conf"), path.into()] {
            File::open(file)?.sync_all()?;
        }
        Ok(Self { db, file: File::open(path.join("db"))?, pieces: RwLock::default() })
    }

    /// Joins a value's pieces. The first ends with the count of the others.
    fn join(&self, key: &[u8], first: &[u8]) -> Result<Bytes, StoreError> {
        let (start, more) = split_first_piece(first)?;
        let mut value = start.to_vec();
        for index in 1..=more {
            value.extend_from_slice(&self.db.get(piece_key(key, index))?.ok_or_else(damaged)?);
        }
        Ok(value.into())
    }

    fn add(&self, batch: &mut sled::Batch, write: &Write<'_>) -> Result<(), StoreError> {
        let key = full_key(write.space, write.key);
        let had = self
            .db
            .get(&key)?
            .map_or(Ok(0), |first| split_first_piece(&first).map(|(_, more)| more))?;
        let mut pieces = write.value.unwrap_or_default().chunks(PIECE);
        let first = pieces.next().unwrap_or_default();
        let more = pieces.len() as u32;
        for (index, piece) in (1..).zip(pieces) {
            batch.insert(piece_key(&key, index), piece);
        }
        for index in more + 1..=had {
            batch.remove(piece_key(&key, index));
        }
        match write.value {
            Some(_) => batch.insert(key, [first, &more.to_be_bytes()].concat()),
            None => batch.remove(key),
        }
        Ok(())
    }
}

/// sled's own threads keep its file locked for a moment after the last handle is dropped.
fn wait_for_release(file: &Path) {
    for _ in 0..500 {
        match File::open(file).map(|file| file.try_lock()) {
            Ok(Err(fs::TryLockError::WouldBlock)) => std::thread::sleep(Duration::from_millis(10)),
            _ => return,
        }
    }
}

fn full_key(space: Space, key: &[u8]) -> Vec<u8> {
    [&[space as u8], key].concat()
}

fn piece_key(key: &[u8], index: u32) -> Vec<u8> {
    [&[PIECE_TAG], key, &index.to_be_bytes()].concat()
}

fn split_first_piece(first: &[u8]) -> Result<(&[u8], u32), StoreError> {
    let (start, more) = first.split_last_chunk().ok_or_else(damaged)?;
    Ok((start, u32::from_be_bytes(*more)))
}

fn damaged() -> StoreError {
    StoreError::Io("part of a value is missing".into())
}

impl Store for Sled {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        let _whole = self.pieces.read();
        let key = full_key(space, key);
        self.db.get(&key)?.map(|first| self.join(&key, &first)).transpose()
    }

    fn scan(
        &self,
        space: Space,
        range: Range<&[u8]>,
        limit: usize,
    ) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let _whole = self.pieces.read();
        let pair = |found: sled::Result<(sled::IVec, sled::IVec)>| {
            let (key, first) = found?;
            Ok((Bytes::copy_from_slice(&key[1..]), self.join(&key, &first)?))
        };
        self.db
            .range(full_key(space, range.start)..full_key(space, range.end))
            .take(limit)
            .map(pair)
            .collect()
    }

    fn commit(&self, batches: &[Vec<Write<'_>>]) -> Result<(), StoreError> {
        for writes in batches {
            let mut batch = sled::Batch::default();
            writes.iter().try_for_each(|write| self.add(&mut batch, write))?;
            let _whole = self.pieces.write();
            self.db.apply_batch(batch)?;
        }
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }

    /// sled keeps every page that a batch replaces in memory until the batch ends.
    fn batch_size(&self) -> usize {
        256
    }
}
