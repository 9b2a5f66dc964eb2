use super::*;
use crate::cache::Status;

fn hit(families: &mut Families, key: &str) {
    families.count(key.as_bytes(), |counts| counts[Status::Hit] += 1);
}

fn hits(families: &Families, name: &str) -> Option<u64> {
    let family = families.all().into_iter().find(|family| *family.name == *name.as_bytes());
    family.map(|family| family.total[Status::Hit])
}

#[test]
fn a_family_is_a_prefix_or_the_longest_pattern() {
    let long = "x".repeat(100);
    for (setting, key, family) in [
        ("", "product:42:price", "product"),
        ("", "{u17}user:42", "user"),
        ("", "{u17}:user:42", "user"),
        ("", "{}user:42", "{}user"),
        ("", "{a:b}user:42", "user"),
        ("", "report", "report"),
        ("", ":42", ""),
        ("", &long, &long[..64]),
        ("product:*; product:detail:*", "product:detail:1", "product:detail:*"),
        ("product:*, {*}user:*", "{u1}user:1", "{*}user:*"),
        ("product:*", "user:1", "other"),
    ] {
        let mut families = Families::new(Naming::parse(setting.as_bytes()).unwrap());
        hit(&mut families, key);
        assert_eq!(hits(&families, family), Some(1), "{key} under {setting:?}");
    }
}

#[test]
fn a_family_is_the_same_however_long_its_keys_are() {
    let mut families = Families::new(Naming::BY_PREFIX);
    let names = ["", "a", "a\0", ";9", "\u{ba}", "product", "products", "product-lists"];
    for name in names {
        for key in ["#:", "#:1", "#:123456789", "#::::::::", "{t}#:123456789"] {
            hit(&mut families, &key.replace('#', name));
        }
    }
    assert_eq!(names.map(|name| hits(&families, name))[1..], [Some(5); 7]);
    assert_eq!(hits(&families, ""), Some(4));
}

#[test]
fn idle_families_give_way_and_busy_ones_stay() {
    let mut families = Families::new(Naming::BY_PREFIX);
    hit(&mut families, "busy:1");
    (0..1000).for_each(|n| hit(&mut families, &format!("odd{n}")));
    for (name, counted) in [("first", None), ("second", None), ("third", Some(1))] {
        hit(&mut families, "busy:1");
        hit(&mut families, name);
        assert_eq!(hits(&families, name), counted, "{name}");
        families.end_period();
    }
    (0..1000).for_each(|n| hit(&mut families, &format!("more{n}")));
    assert_eq!(hits(&families, "busy"), Some(4));
    assert_eq!(families.all().len(), MOST_FAMILIES + 1);
    assert_eq!(families.all().iter().map(|family| family.total.answers()).sum::<u64>(), 2007 - 255);
    assert_eq!(families.all().iter().map(|family| family.recent().answers()).sum::<u64>(), 1002);
}

#[test]
fn a_histogram_counts_a_time_under_the_first_bound_that_it_does_not_exceed() {
    let mut histogram = Histogram::default();
    assert_eq!(histogram.bucket_of(50), None);
    [-5, 1, 2, 3, 60_001].into_iter().for_each(|time| histogram.add(time));
    let counts: Vec<_> = histogram.cumulative().collect();
    assert_eq!((&counts[..4], &counts[14..]), (&[2, 3, 4, 4][..], &[4, 5][..]));
    assert_eq!(histogram.sum, 60_007);
    assert_eq!([50, 99].map(|percentile| histogram.bucket_of(percentile)), [Some(1), Some(15)]);
}

#[test]
fn the_busiest_keys_stand_out_of_a_flood_and_are_forgotten_after_two_periods() {
    let mut top = Top::new(1);
    for n in 0..1_000_000 {
        top.note(0, format!("once:{n}").as_bytes(), KeyEvent::Load);
        if n % 500 == 0 {
            top.note(0, b"hot", KeyEvent::Wait);
        }
        if n % 1000 == 0 {
            top.note(3, b"hot", KeyEvent::Load);
        }
    }
    let [first, second] = &top.busiest(2)[..] else { panic!("two keys") };
    assert!(*first.key == *b"hot" && (1900..=2000).contains(&first.waits), "{first:?}");
    assert!(second.db == 3 && (900..=1000).contains(&second.loads), "{second:?}");
    top.end_period();
    assert_eq!(top.busiest(1)[0], *first);
    top.end_period();
    assert_eq!(top.busiest(1), []);
}
