//! The reply of a read, for a client and for a waiter alike.

use crate::cache::{Answer, Status, Version};
use crate::failpoint;
use crate::host::{Prepared, Reply};
use crate::syntax::ReadOptions;

pub static HIT: Prepared = Prepared::new(Status::Hit.name());

#[inline(always)]
pub fn send(
    out: &(impl Reply + ?Sized),
    answer: Answer,
    value: Option<&[u8]>,
    floor: Option<Version>,
    options: &ReadOptions,
) {
    out.array(3 + usize::from(options.with_ttl) + usize::from(options.with_version));
    match answer.status {
        Status::Hit => out.prepared(&HIT),
        status => out.bytes(status.name().as_bytes()),
    }
    failpoint::panic_at("reply");
    out.bytes_or_nil(value);
    match answer.token {
        Some(token) => out.bytes(&token.text()),
        None => out.nil(),
    }
    if options.with_ttl {
        out.int(answer.ttl);
    }
    if options.with_version {
        // As text, because some clients would round a large integer.
        out.bytes_or_nil(floor.map(|floor| floor.to_string()).as_deref().map(str::as_bytes));
    }
}
