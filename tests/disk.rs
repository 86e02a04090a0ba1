//! What every `Disk` must do, checked on the real one and the simulated one so that the simulation
//! stays honest; then the failures that only the simulated one can stage.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;

use file_channel::testing::{
    Disk, DiskFile, Fault, LockMode, Loss, Op, OpenMode, RealDisk, SimDisk,
};

fn write(file: &dyn DiskFile, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(&mut [IoSlice::new(bytes)], offset)
}

fn create(disk: &dyn Disk, path: impl AsRef<Path>, bytes: &[u8]) -> Box<dyn DiskFile> {
    let file = disk.open(path.as_ref(), OpenMode::Create).unwrap();
    write(&*file, bytes, 0).unwrap();
    file
}

fn content(file: &dyn DiskFile) -> Vec<u8> {
    let mut bytes = vec![0xff; file.len().unwrap() as usize + 10];
    let count = file.read_full_at(&mut bytes, 0).unwrap();
    bytes.truncate(count);
    bytes
}

fn listing(disk: &dyn Disk, dir: &Path) -> Vec<String> {
    let entries = BTreeSet::from_iter(disk.list(dir).unwrap());
    entries.iter().map(|entry| format!("{} {}", entry.name.display(), entry.len)).collect()
}

fn failure<T>(result: io::Result<T>) -> ErrorKind {
    result.err().expect("the call should fail").kind()
}

/// Makes each function a test on each disk.
macro_rules! on_every_disk {
    ($(fn $name:ident($disk:ident, $dir:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn check($disk: &dyn Disk, $dir: &Path) $body

            #[test]
            fn real() {
                check(&RealDisk, tempfile::tempdir().unwrap().path());
            }

            #[test]
            fn simulated() {
                for seed in 0..8 {
                    let disk = SimDisk::new(seed);
                    disk.set_short_io(seed > 0);
                    disk.create_dir("/dir".as_ref()).unwrap();
                    check(&disk, "/dir".as_ref());
                }
            }
        }
    )*};
}

on_every_disk! {
    fn parts_are_written_in_order_and_gaps_read_as_zeros(disk, dir) {
        let file = create(disk, dir.join("a"), b"head");
        let parts = [&b"one"[..], b"", &[7; 5000]];
        file.write_all_at(&mut parts.map(IoSlice::new), 4090).unwrap();
        file.sync().unwrap();
        let expected = [&b"head"[..], &[0; 4086], &parts.concat()].concat();
        assert_eq!(content(&*file), expected);
        assert_eq!((*disk.map(&dir.join("a")).unwrap()).as_ref(), expected);
        assert_eq!(file.read_at(&mut [0; 8], 1 << 20).unwrap(), 0);
    }

    fn allocating_grows_with_zeros_and_never_shrinks(disk, dir) {
        let file = create(disk, dir.join("a"), b"abcdef");
        file.allocate(2).unwrap();
        assert_eq!(content(&*file), b"abcdef");
        file.truncate(3).unwrap();
        file.allocate(8).unwrap();
        assert_eq!(content(&*file), b"abc\0\0\0\0\0");
        assert!(disk.free_space(dir).unwrap() > 0);
    }

    fn creating_keeps_an_existing_file_and_reading_cannot_change_it(disk, dir) {
        create(disk, dir.join("a"), b"kept");
        assert_eq!(content(&*disk.open(&dir.join("a"), OpenMode::Create).unwrap()), b"kept");
        let reader = disk.open(&dir.join("a"), OpenMode::Read).unwrap();
        assert!(write(&*reader, b"x", 0).is_err() && reader.truncate(0).is_err());
        assert_eq!(content(&*reader), b"kept");
    }

    fn a_missing_path_is_not_found(disk, dir) {
        let missing = &dir.join("missing");
        let failures = [
            failure(disk.open(missing, OpenMode::Read)),
            failure(disk.open(missing, OpenMode::Write)),
            failure(disk.open(&missing.join("a"), OpenMode::Create)),
            failure(disk.create_dir(&missing.join("a"))),
            failure(disk.list(missing)),
            failure(disk.map(missing)),
            failure(disk.rename(missing, &dir.join("a"))),
            failure(disk.remove(missing)),
            failure(disk.sync_dir(missing)),
            failure(disk.free_space(missing)),
            failure(disk.lock(missing, LockMode::Shared)),
        ];
        assert_eq!(failures, [ErrorKind::NotFound; 11]);
    }

    fn files_and_directories_are_told_apart(disk, dir) {
        create(disk, dir.join("file"), b"abc");
        disk.create_dir(&dir.join("sub")).unwrap();
        assert_eq!(listing(disk, &dir.join("sub/..")), ["file 3", "sub 0"]);
        assert_eq!(failure(disk.create_dir(&dir.join("sub"))), ErrorKind::AlreadyExists);
        assert_eq!(failure(disk.create_dir(&dir.join("file"))), ErrorKind::AlreadyExists);
        assert_eq!(failure(disk.list(&dir.join("file"))), ErrorKind::NotADirectory);
        assert_eq!(failure(disk.open(&dir.join("sub"), OpenMode::Write)), ErrorKind::IsADirectory);
    }

    fn an_open_file_outlives_its_name(disk, dir) {
        let moved = create(disk, dir.join("a"), b"new");
        let replaced = create(disk, dir.join("b"), b"old");
        disk.rename(&dir.join("a"), &dir.join("b")).unwrap();
        write(&*moved, b"er", 3).unwrap();
        assert_eq!(listing(disk, dir), ["b 5"]);
        disk.remove(&dir.join("b")).unwrap();
        disk.sync_dir(dir).unwrap();
        assert!(listing(disk, dir).is_empty());
        assert_eq!([content(&*moved), content(&*replaced)], [&b"newer"[..], b"old"]);
    }

    fn only_shared_locks_go_together(disk, dir) {
        let shared = [(); 2].map(|()| disk.lock(dir, LockMode::Shared).unwrap());
        for lock in shared {
            assert_eq!(failure(disk.lock(dir, LockMode::Exclusive)), ErrorKind::WouldBlock);
            drop(lock);
        }
        let _exclusive = disk.lock(dir, LockMode::Exclusive).unwrap();
        assert_eq!(failure(disk.lock(dir, LockMode::Shared)), ErrorKind::WouldBlock);
        assert_eq!(failure(disk.lock(dir, LockMode::Exclusive)), ErrorKind::WouldBlock);
    }
}

/// A simulated disk with the durable file `/a`, and that file.
fn disk_with(bytes: &[u8]) -> (SimDisk, Box<dyn DiskFile>) {
    let disk = SimDisk::new(1);
    disk.write_file("/a", bytes).unwrap();
    let file = disk.open("/a".as_ref(), OpenMode::Write).unwrap();
    (disk, file)
}

/// All that `look` sees after many different power cuts.
fn outcomes<T: Ord>(disk: &SimDisk, look: impl Fn(SimDisk) -> T) -> BTreeSet<T> {
    (0..2000).map(|_| look(disk.fork().power_cut())).collect()
}

#[test]
fn a_cut_leaves_each_sector_at_any_version_or_torn_and_other_bytes_alone() {
    let (disk, file) = disk_with(&[0; 1024]);
    write(&*file, &[1; 4], 510).unwrap();
    write(&*file, &[2; 4], 510).unwrap();
    let seen = outcomes(&disk, |disk| {
        let bytes = disk.read_file("/a").unwrap();
        assert_eq!([&bytes[..510], &bytes[514..]], [[0; 510]; 2]);
        bytes[510..514].to_vec()
    });
    for (first, second) in (0..9).map(|pair| (pair / 3, pair % 3)) {
        assert!(seen.contains(&vec![first, first, second, second]));
    }
    assert!(seen.iter().any(|bytes| bytes[0] != bytes[1]), "no sector was torn");

    file.sync().unwrap();
    assert_eq!(outcomes(&disk, |disk| disk.read_file("/a").unwrap()), [content(&*file)].into());
}

#[test]
fn a_cut_leaves_any_length_since_the_last_sync() {
    let (disk, file) = disk_with(&[1; 10]);
    file.truncate(5).unwrap();
    file.allocate(20).unwrap();
    let seen = outcomes(&disk, |disk| disk.read_file("/a").unwrap());
    assert_eq!(seen, [vec![1; 10], vec![1; 5], [&[1; 5][..], &[0; 15]].concat()].into());
}

#[test]
fn a_cut_forgets_changes_to_names_but_never_gives_a_file_two() {
    let (disk, _file) = disk_with(b"x");
    disk.rename("/a".as_ref(), "/b".as_ref()).unwrap();
    disk.rename("/b".as_ref(), "/c".as_ref()).unwrap();
    disk.remove("/c".as_ref()).unwrap();
    disk.create_dir("/dir".as_ref()).unwrap();
    create(&disk, "/dir/d", b"x");
    disk.sync_dir("/dir".as_ref()).unwrap();
    let names = |disk: SimDisk| disk.files().iter().map(|p| p.display().to_string()).collect();
    let expected = ["", "/a", "/b", "/c"].map(|name| [name.to_owned(), format!("{name}/dir/d")]);
    assert_eq!(outcomes(&disk, names), expected.into_iter().flatten().collect());

    disk.sync_dir("/".as_ref()).unwrap();
    assert_eq!(outcomes(&disk, names), ["/dir/d".to_owned()].into());
}

#[test]
fn a_cut_can_single_out_one_file() {
    let (disk, file) = disk_with(b"old");
    write(&*file, b"new", 0).unwrap();
    create(&disk, "/b", b"new");
    let after = |loss| {
        let disk = disk.fork().power_cut_losing(loss);
        ["/a", "/b"]
            .map(|path| String::from_utf8(disk.read_file(path).unwrap_or_default()).unwrap())
    };
    assert_eq!(after(Loss::All), ["old", ""]);
    assert_eq!(after(Loss::AllBut("/b".into())), ["old", "new"]);
    assert_eq!(after(Loss::Only("/b".into())), ["new", ""]);
}

#[test]
fn the_same_seed_gives_the_same_cut() {
    let cut = || {
        let (disk, file) = disk_with(&[0; 8192]);
        write(&*file, &[1; 8192], 0).unwrap();
        [(); 20].map(|()| disk.fork().power_cut().read_file("/a").unwrap())
    };
    assert_eq!(cut(), cut());
}

#[test]
fn a_kill_keeps_the_cache_frees_the_locks_and_ends_old_handles() {
    let (old, file) = disk_with(b"old");
    let _lock = old.lock("/".as_ref(), LockMode::Exclusive).unwrap();
    write(&*file, b"new", 0).unwrap();
    let disk = old.kill();
    assert!(file.sync().is_err() && old.remove("/a".as_ref()).is_err());
    assert!(disk.lock("/".as_ref(), LockMode::Exclusive).is_ok());
    assert_eq!(disk.read_file("/a").unwrap(), b"new");
    assert_eq!(disk.power_cut_losing(Loss::All).read_file("/a").unwrap(), b"old");
}

#[test]
fn after_a_failed_sync_only_rewritten_bytes_reach_the_disk() {
    let (disk, file) = disk_with(b"....");
    write(&*file, b"abcd", 0).unwrap();
    disk.inject(Fault::error(ErrorKind::Other).on(Op::Sync));
    assert!(file.sync().is_err());
    write(&*file, b"cd", 2).unwrap();
    file.sync().unwrap();
    assert_eq!(content(&*file), b"abcd");
    assert_eq!(outcomes(&disk, |disk| disk.read_file("/a").unwrap()), [b"..cd".to_vec()].into());
}

#[test]
fn a_fault_strikes_the_chosen_step_once_and_a_halt_for_good() {
    let (disk, file) = disk_with(b"");
    disk.inject(Fault::short_write_then(ErrorKind::StorageFull).after(1));
    file.sync().unwrap();
    assert_eq!(failure(write(&*file, &[1; 100], 0)), ErrorKind::StorageFull);
    assert!((1..100).contains(&file.len().unwrap()));
    write(&*file, &[1; 100], 0).unwrap();

    disk.inject(Fault::halt().on(Op::Read));
    file.sync().unwrap();
    assert!(file.len().is_err() && file.sync().is_err());
}

#[test]
fn space_is_reserved_by_allocating_and_freed_by_the_last_close() {
    let (disk, file) = disk_with(b"");
    disk.set_space(8192);
    file.allocate(8192).unwrap();
    assert_eq!(failure(file.allocate(8193)), ErrorKind::StorageFull);
    assert_eq!(failure(write(&*file, b"x", 8192)), ErrorKind::StorageFull);
    write(&*file, &[1; 8192], 0).unwrap();

    disk.remove("/a".as_ref()).unwrap();
    assert_eq!(failure(disk.open("/b".as_ref(), OpenMode::Create)), ErrorKind::StorageFull);
    drop(file);
    assert_eq!((disk.space_used(), disk.free_space("/".as_ref()).unwrap()), (0, 8192));
}

#[test]
fn a_read_only_disk_can_be_read_and_locked_but_not_changed() {
    let (disk, file) = disk_with(b"abc");
    disk.set_read_only(true);
    let failures = [
        failure(write(&*file, b"x", 0)),
        failure(disk.open("/a".as_ref(), OpenMode::Write)),
        failure(disk.open("/b".as_ref(), OpenMode::Create)),
        failure(disk.remove("/a".as_ref())),
    ];
    assert_eq!(failures, [ErrorKind::ReadOnlyFilesystem; 4]);
    assert!(disk.lock("/".as_ref(), LockMode::Exclusive).is_ok());
    assert_eq!(content(&*file), b"abc");
    assert_eq!((disk.counters().steps, disk.counters().bytes_read), (0, 3));
}

#[test]
fn a_recording_holds_the_disk_as_each_step_left_it() {
    let (disk, file) = disk_with(b"0");
    disk.record_steps();
    write(&*file, b"1", 0).unwrap();
    file.sync().unwrap();
    write(&*file, b"2", 0).unwrap();
    let durable = |disk: SimDisk| disk.power_cut_losing(Loss::All).read_file("/a").unwrap()[0];
    let steps = disk.recorded_steps().into_iter().map(|step| (step.op, durable(step.disk)));
    assert_eq!(Vec::from_iter(steps), [(Op::Write, b'0'), (Op::Sync, b'1'), (Op::Write, b'1')]);
}
