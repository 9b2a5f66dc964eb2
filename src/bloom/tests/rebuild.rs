use super::*;

struct Broke;

impl Budget for Broke {
    fn allow(&self, more: u64, _total: u64) -> Result<(), Refusal> {
        Err(Refusal::NoMemory(more))
    }
}

#[test]
fn a_refused_add_ends_the_guard_and_leaves_the_bits_whole() {
    let mut filter = guarding(chain(1e-6, 10, 2, 1));
    add(&mut filter, 0..10).unwrap();
    let bits = stored(&filter).1;
    assert_eq!(filter.add(&["3", "new", "4"], |new| assert!(!new)), (1, false));
    assert!(matches!(filter.make_room(b"new", &Broke, drop), Err(Refusal::NoMemory(_))));
    assert_eq!((filter.guard_state(), stored(&filter).1), (GuardState::RefusedAdd, bits));
}

#[test]
fn a_false_positive_of_the_serving_chain_reaches_the_replacement() {
    let mut filter = guarding(chain(0.25, 1000, 0, 1));
    add(&mut filter, 0..1000).unwrap();
    let mut strangers = items(1000..2000).into_iter();
    let lookalike = strangers.find(|item| filter.serving().contains(item.as_bytes())).unwrap();
    filter.begin(chain(1e-6, 1000, 0, 2), 7, 0, drop);
    assert_eq!(filter.add(&[&lookalike], |new| assert!(!new)), (1, true));
    filter.commit(7, 0, drop).unwrap();
    assert!(filter.serving().contains(lookalike.as_bytes()));
    assert_eq!(positives(&filter, 0..1000), 0);
}

#[test]
fn a_full_filter_can_be_rebuilt_and_guards_meanwhile() {
    let mut filter = guarding(chain(0.01, 100, 0, 1));
    add(&mut filter, 0..100).unwrap();
    filter.begin(chain(0.01, 1000, 0, 2), 7, 0, drop);
    add(&mut filter, 0..900).unwrap();
    assert_eq!(filter.guard_state(), GuardState::Guards);
    assert_holds(&filter, 0..900);
    filter.commit(7, 0, drop).unwrap();
    assert_holds(&filter, 0..900);
}

#[test]
fn a_replacement_that_refuses_an_add_cannot_be_committed() {
    let mut filter = guarding(chain(0.01, 1000, 0, 1));
    filter.begin(chain(0.01, 10, 0, 2), 7, 0, drop);
    add(&mut filter, 0..100).unwrap();
    assert_eq!(filter.commit(7, 0, drop), Err(RebuildError::Failed));
    assert_eq!(filter.guard_state(), GuardState::Guards);
    assert_holds(&filter, 0..100);

    let mut filter = Filter::first_load(chain(0.01, 10, 0, 1), 7, 0);
    assert_eq!(add(&mut filter, 0..100), Err(Refusal::Full));
    assert_eq!(filter.commit(7, 0, drop), Err(RebuildError::Failed));
    assert_eq!(filter.abort(7, drop), Ok(false));
}

#[test]
fn only_the_latest_rebuild_commits_and_only_where_it_began() {
    let mut filter = Filter::first_load(chain(0.01, 10, 2, 1), 7, 0);
    filter.begin(chain(0.01, 10, 2, 2), 8, 0, drop);
    assert_eq!(filter.guard_state(), GuardState::FirstLoad);
    assert_eq!(filter.commit(7, 0, drop), Err(RebuildError::NotOpen));
    assert_eq!(filter.abort(7, drop), Err(RebuildError::NotOpen));
    assert_eq!(
        Filter::from_shape(&filter.shape()).unwrap().commit(8, 0, drop),
        Err(RebuildError::Interrupted)
    );
    assert_eq!(filter.commit(8, 1, drop), Err(RebuildError::Interrupted));
    assert_eq!(filter.commit(8, 0, drop), Ok(()));
    assert_eq!(filter.guard_state(), GuardState::Guards);
    assert_eq!(filter.commit(8, 0, drop), Err(RebuildError::NotOpen));
}

#[test]
fn every_chain_that_a_rebuild_is_done_with_goes_to_the_caller() {
    let mut seeds = Vec::new();
    let mut discard = |chain: Chain| seeds.push(chain.seed);
    let small = |seed| chain(1e-6, 1, 0, seed);
    let mut filter = Filter::first_load(small(1), 7, 0);
    filter.begin(small(2), 7, 0, &mut discard);
    filter.commit(7, 0, &mut discard).unwrap();
    filter.begin(small(3), 7, 0, &mut discard);
    filter.begin(small(4), 7, 0, &mut discard);
    filter.abort(7, &mut discard).unwrap();
    filter.begin(chain(1e-6, 10, 0, 5), 7, 0, &mut discard);
    filter.commit(7, 0, &mut discard).unwrap();
    filter.begin(small(6), 7, 0, &mut discard);
    assert_eq!(filter.add(&["fits", "does not"], |_| ()).0, 1);
    filter.make_room(b"does not", &Unlimited, &mut discard).unwrap();
    assert_eq!(seeds, [1, 3, 4, 2, 6]);
}

/// Random histories of rows, rebuilds and memory shortages, followed by a replica that is sent what
/// the commands send: accepted items, and the shape whenever more than its counts changed.
#[test]
fn no_history_makes_a_guard_reject_a_row_or_a_replica_differ() {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    let mut commits = 0;
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let fresh = |random: &mut StdRng| {
            chain(0.1, random.random_range(1..60), random.random_range(0..3), random.random())
        };
        let mut primary = guarding(fresh(&mut random));
        let mut replica = primary.copy(&Unlimited).unwrap();
        let (mut rows, mut scanned) = (0, 0);
        for _ in 0..150 {
            let mut item = None;
            match random.random_range(0..30) {
                0 => {
                    primary.begin(fresh(&mut random), 7, 0, drop);
                    scanned = 0;
                }
                1 => _ = primary.abort(7, drop),
                2..8 => (item, rows) = (Some(rows), rows + 1),
                _ if scanned < rows => (item, scanned) = (Some(scanned), scanned + 1),
                _ => commits += u32::from(primary.commit(7, 0, drop).is_ok()),
            }
            match item.map(|id: u64| id.to_string()) {
                None => reshape(&mut replica, &primary.shape()),
                Some(item) => {
                    let (taken, mut changed) = primary.add(&[&item], |_| ());
                    if taken == 0 {
                        let room = match random.random_bool(0.2) {
                            true => primary.make_room(item.as_bytes(), &Broke, drop),
                            false => primary.make_room(item.as_bytes(), &Unlimited, drop),
                        };
                        reshape(&mut replica, &primary.shape());
                        changed = room.is_ok() && primary.add(&[&item], |_| ()).1;
                    }
                    if changed {
                        replica.replay(item.as_bytes());
                    }
                }
            }
            assert_eq!(stored(&replica), stored(&primary));
            if primary.guard_state() == GuardState::Guards {
                assert_holds(&primary, 0..rows);
            }
        }
    }
    assert!(commits > 100);
}

fn reshape(replica: &mut Filter, shape: &[u8]) {
    let mut next = Filter::from_shape(shape).unwrap();
    next.inherit(replica);
    next.allocate().unwrap();
    *replica = next;
}
