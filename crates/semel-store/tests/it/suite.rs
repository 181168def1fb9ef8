use std::collections::BTreeMap;
use std::sync::Arc;

use semel_store::{Space, Store, Write};

type Open = dyn Fn() -> Arc<dyn Store>;

pub(crate) fn put(store: &dyn Store, key: &[u8], value: Option<&[u8]>) {
    store.commit(&[vec![Write { space: Space::History, key, value }]]).unwrap();
}

pub(crate) fn behaves_as_an_ordered_map_across_reopens(open: &Open) {
    let (mut random, mut model) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    let key = |random: &mut fastrand::Rng| -> Vec<u8> {
        (0..random.usize(1..4)).map(|_| [0, 1, 255][random.usize(..3)]).collect()
    };
    for _ in 0..4 {
        let store = open();
        for _ in 0..25 {
            let change = |random: &mut fastrand::Rng| {
                let value = (random.u8(..3) > 0).then(|| vec![random.u8(..); random.usize(..40)]);
                ((Space::ALL[random.usize(..5)], key(random)), value)
            };
            let batches: Vec<BTreeMap<_, _>> =
                (0..3).map(|_| (0..6).map(|_| change(&mut random)).collect()).collect();
            let writes = batches.iter().map(|batch| {
                batch
                    .iter()
                    .map(|((space, key), value)| Write {
                        space: *space,
                        key,
                        value: value.as_deref(),
                    })
                    .collect()
            });
            store.commit(&writes.collect::<Vec<_>>()).unwrap();
            model.extend(batches.into_iter().flatten());

            for space in Space::ALL {
                let (start, end, limit) = (key(&mut random), key(&mut random), random.usize(1..20));
                assert_eq!(
                    store.get(space, &start).unwrap().map(Vec::from),
                    model.get(&(space, start.clone())).cloned().flatten()
                );
                let expected = model
                    .iter()
                    .filter(|((of, key), _)| *of == space && start <= *key && *key < end);
                let expected: Vec<_> = expected
                    .filter_map(|((_, key), value)| {
                        Some((key.clone().into(), value.clone()?.into()))
                    })
                    .take(limit)
                    .collect();
                assert_eq!(store.scan(space, &start[..]..&end[..], limit).unwrap(), expected);
            }
        }
    }
}

pub(crate) fn large_values_can_grow_shrink_and_go(open: &Open) {
    for size in [0, 65_536, 65_537, 5 << 20, 131_072, 1] {
        let value: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
        put(&*open(), b"big", Some(&value));
        let found = open().scan(Space::History, &b"a"[..]..&b"z"[..], 10).unwrap();
        assert!(found.len() == 1 && found[0].1 == value, "{size} bytes");
    }
    put(&*open(), b"big", None);
    assert_eq!(open().get(Space::History, b"big").unwrap(), None);
}

pub(crate) fn a_reader_never_sees_half_of_a_value(open: &Open) {
    let store = open();
    put(&*store, b"k", Some(&[0; 200_000]));
    std::thread::scope(|threads| {
        let writer =
            threads.spawn(|| (1..30).for_each(|byte| put(&*store, b"k", Some(&[byte; 200_000]))));
        while !writer.is_finished() {
            let value = store.get(Space::History, b"k").unwrap().unwrap();
            assert_eq!((value.len(), value[0]), (200_000, value[199_999]));
        }
    });
}

pub(crate) fn compaction_keeps_what_is_live(open: &Open) {
    let store = open();
    (0..40).for_each(|key| put(&*store, &[key], Some(&[key; 300_000])));
    (0..39).for_each(|key| put(&*store, &[key], None));
    store.compact().unwrap();
    drop(store);
    let left = open().scan(Space::History, &[0][..]..&[255][..], 100).unwrap();
    assert!(left.len() == 1 && left[0].1 == [39; 300_000][..]);
}
