//! The parsers that need no server, on mutated input.

use super::Case;
use super::mutate::cases;
use super::parsers::{Parser, arguments, dumps, gates, messages, queues, records};

fn fuzz(what: &str, least: u64, parser: Parser) {
    let valid = (parser.valid)();
    for input in &valid {
        let _case = Case(input);
        assert!((parser.check)(input), "a valid input is refused");
    }
    cases(what, least, |mutator| {
        let input = mutator.pick(&valid);
        let input = mutator.parts(input);
        let _case = Case(&input);
        (parser.check)(&input)
    });
}

#[test]
fn arguments_are_refused_or_within_their_limits() {
    fuzz("arguments", 50_000, arguments::PARSER);
}

#[test]
fn gates_are_refused_or_work() {
    fuzz("gates", 20_000, gates::PARSER);
}

#[test]
fn a_record_is_refused_or_can_be_used_and_stored_again() {
    fuzz("records", 20_000, records::PARSER);
}

#[test]
fn a_stored_queue_is_refused_or_delivers_every_item() {
    fuzz("queue records", 20_000, queues::PARSER);
}

#[test]
fn a_dump_is_refused_or_gives_a_working_filter() {
    fuzz("dumps", 40_000, dumps::PARSER);
}

#[test]
fn a_bus_message_is_ignored_or_within_the_limits() {
    fuzz("bus messages", 20_000, messages::PARSER);
}
