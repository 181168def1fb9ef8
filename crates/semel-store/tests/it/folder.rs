use std::fs;
use std::os::unix::fs::PermissionsExt;

use semel_store::{Backend, Space, StoreError, open, open_existing};

use crate::suite::put;

#[test]
fn a_folder_has_one_holder_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let first = open(folder.path(), Backend::Fjall).unwrap();
    assert!(matches!(open_existing(folder.path()), Err(StoreError::Held(_))));
    drop(first);
    assert!(open_existing(folder.path()).is_ok());
}

#[test]
fn a_folder_keeps_its_back_end_and_is_private() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("a/b");
    put(&*open(&folder, Backend::Sled).unwrap(), b"k", Some(b"v"));
    assert_eq!(
        open(&folder, Backend::Fjall).unwrap().get(Space::History, b"k").unwrap().unwrap(),
        "v"
    );
    for private in [&folder, &folder.join("sled")] {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[test]
fn a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    drop(open(folder.path(), Backend::Fjall).unwrap());
    fs::write(folder.path().join("semel-format"), "2\n").unwrap();
    let error = open(folder.path(), Backend::Fjall).err().unwrap().to_string();
    assert!(
        error.ends_with("it has format 2, and this build reads up to 1; upgrade Semel"),
        "{error}"
    );
}

#[test]
fn a_store_that_a_crash_left_half_made_is_made_again() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("semel-new-fjall")).unwrap();
    fs::write(folder.path().join("semel-new-fjall/version"), "x").unwrap();
    fs::write(folder.path().join("semel-format"), "").unwrap();
    assert!(matches!(open_existing(folder.path()), Err(StoreError::Missing(_))));
    assert!(open(folder.path(), Backend::Fjall).is_ok());
}
