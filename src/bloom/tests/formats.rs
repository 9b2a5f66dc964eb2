use xxhash_rust::xxh3::xxh3_64;

use super::*;

/// Two layers and an open rebuild.
fn busy() -> Filter {
    let mut filter = guarding(chain(0.01, 50, 2, 1));
    add(&mut filter, 0..100).unwrap();
    filter.begin(chain(0.001, 500, 2, 2), 7, 0, drop);
    add(&mut filter, 0..20).unwrap();
    filter
}

/// Three chunks after the header.
fn large() -> Filter {
    let mut filter = guarding(chain(0.01, 1_000_000, 0, 1));
    add(&mut filter, 0..1000).unwrap();
    filter
}

fn start(source: &Filter) -> Filter {
    let (cursor, header) = source.dump(0).unwrap();
    let Ok(Chunk::Header(mut copy)) = Chunk::parse(cursor, &header) else { panic!("no header") };
    copy.allocate().unwrap();
    copy
}

/// Sends the chunk after `cursor`, and returns the next cursor.
fn send(source: &Filter, copy: &mut Filter, cursor: u64) -> Result<Option<u64>, DumpError> {
    let Some((next, chunk)) = source.dump(cursor) else { return Ok(None) };
    let Chunk::Bits(slice) = Chunk::parse(next, &chunk)? else { panic!("a second header") };
    copy.load(&slice).map(|_| Some(next))
}

fn finish(source: &Filter, copy: &mut Filter, mut cursor: u64) {
    while let Some(next) = send(source, copy, cursor).unwrap() {
        cursor = next;
    }
}

/// If this fails, every stored filter has false negatives.
#[test]
fn items_map_to_the_same_bits_for_ever() {
    let mut shape = Vec::new();
    let layers = [[3, 1, 7, 10, 0], [70_001, 3, 5, 1000, 0]];
    for count in 1..=2 {
        shape.clear();
        shape::put(&mut shape, [0, 42, 0.01_f64.to_bits(), 2, count as u64]);
        shape::put(&mut shape, layers[..count].concat().into_iter().chain([0, 0]));
        let mut filter = Filter::from_shape(&shape).unwrap();
        filter.allocate().unwrap();
        assert_eq!(filter.shape(), shape);
        for length in [0, 1, 4, 9, 17, 129, 241, 2000] {
            assert!(filter.replay(&b"x".repeat(length)));
        }
        assert_eq!(
            xxh3_64(&stored(&filter).1),
            [0x8b7b35d2779ef127, 0xfcab9e35198efc28][count - 1]
        );
    }
}

#[test]
fn shape_and_bits_give_back_the_filter() {
    let (shape, bits) = stored(&busy());
    let mut loaded = Filter::from_shape(&shape).unwrap();
    for (index, chunk) in bits.chunks(100).enumerate() {
        loaded.merge(index as u64 * 100, chunk).unwrap();
    }
    assert_eq!(stored(&loaded), (shape, bits));
    assert_holds(&loaded, 0..100);
}

#[test]
fn a_damaged_shape_is_refused_or_works() {
    let shape = busy().shape();
    for length in 0..shape.len() {
        assert_eq!(Filter::from_shape(&shape[..length]).err(), Some(Damaged));
    }
    for bit in 0..shape.len() * 8 {
        let mut damaged = shape.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        if let Ok(mut filter) = Filter::from_shape(&damaged)
            && filter.memory() < 1 << 20
        {
            assert_eq!(filter.shape(), damaged);
            filter.allocate().unwrap();
            if add(&mut filter, 0..200).is_ok() {
                assert_holds(&filter, 0..200);
            }
        }
    }
}

#[test]
fn a_dump_guards_once_it_is_complete_and_keeps_adds_made_meanwhile() {
    let source = large();
    let mut copy = start(&source);
    let cursor = send(&source, &mut copy, 1).unwrap().unwrap();
    assert_eq!(copy.guard_state(), GuardState::Restoring);
    assert_eq!(send(&source, &mut copy, 1), Ok(Some(cursor)));
    assert_eq!(send(&source, &mut copy, cursor + 64), Err(DumpError::OutOfOrder));
    add(&mut copy, 1000..2000).unwrap();
    finish(&source, &mut copy, cursor);
    assert_eq!(copy.guard_state(), GuardState::Guards);
    assert_holds(&copy, 0..2000);
}

#[test]
fn a_dump_of_a_changing_filter_keeps_earlier_items_and_does_not_guard() {
    for (mut source, more) in [(large(), 1000..1001), (busy(), 100..5000)] {
        let mut copy = start(&source);
        let cursor = send(&source, &mut copy, 1).unwrap().unwrap();
        add(&mut source, more).unwrap();
        finish(&source, &mut copy, cursor);
        assert_eq!(copy.guard_state(), GuardState::PartialCopy);
        assert_holds(&copy, 0..100);
    }
}

#[test]
fn a_commit_in_the_middle_of_a_dump_is_noticed() {
    let mut source = busy();
    let mut copy = start(&source);
    source.commit(7, 0, drop).unwrap();
    assert_eq!(send(&source, &mut copy, 1), Err(DumpError::OtherFilter));
    assert_eq!(copy.guard_state(), GuardState::Restoring);
}

#[test]
fn a_copy_leaves_the_rebuild_behind() {
    let copy = busy().copy(&Unlimited).unwrap();
    assert_eq!((copy.guard_state(), copy.rebuild_state(0)), (GuardState::Guards, None));
    assert_holds(&copy, 0..100);
    for unfinished in [Filter::first_load(chain(0.01, 10, 2, 1), 7, 0), start(&large())] {
        assert_eq!(unfinished.copy(&Unlimited).unwrap().guard_state(), GuardState::PartialCopy);
    }
}

#[test]
fn any_flipped_bit_or_cut_in_a_chunk_is_noticed() {
    for (cursor, chunk) in [0, 1].map(|cursor| busy().dump(cursor).unwrap()) {
        assert_eq!(Chunk::parse(cursor + 1, &chunk).err(), Some(DumpError::WrongCursor));
        for bit in 0..chunk.len() * 8 {
            let mut damaged = chunk.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Chunk::parse(cursor, &damaged).err(), Some(DumpError::Damaged));
            assert_eq!(Chunk::parse(cursor, &chunk[..bit / 8]).err(), Some(DumpError::Damaged));
        }
    }
}
