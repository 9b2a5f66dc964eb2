//! A message on the cluster bus is ignored, or asks for no more than a client could.

use cacheguard::mark::{Mark, Safety};
use cacheguard::syntax::{Invalidation, check_tag};
use cacheguard::tag::{Confirmation, Message};
use cacheguard::time::{HOUR, TEN_YEARS};

use super::{Bytes, Parser};

pub const PARSER: Parser = Parser { valid, check };

fn valid() -> Vec<Vec<Bytes>> {
    let invalidate =
        |options, told| Message::Invalidate { id: 1, tag: b"product:42", options, told };
    let options = Invalidation::parse(&["STALE", "5", "AGAIN", "1", "OPEN", "a", "9", "WITHMARK"]);
    let mark = Mark { origin: 5, number: 6 };
    let messages = [
        invalidate(Invalidation::default(), vec![]),
        invalidate(options.unwrap(), vec![7, 8, 9]),
        Message::Confirm { id: 1, confirmation: Confirmation::Done, mark: Some(mark) },
        Message::Ask(mark),
        Message::Answer(mark, Safety::Lost),
    ];
    messages.iter().map(|message| vec![message.encode()]).collect()
}

fn check(parts: &[Bytes]) -> bool {
    let bytes = parts.concat();
    let Some(message) = Message::decode(&bytes) else { return false };
    assert_eq!(message.encode(), bytes);
    if let Message::Invalidate { tag, options: Invalidation { stale, again, .. }, .. } = message {
        assert!(check_tag(tag).is_ok() && (0..=TEN_YEARS).contains(&stale));
        assert!(again.is_none_or(|again| (1..=HOUR).contains(&again)));
    }
    true
}
