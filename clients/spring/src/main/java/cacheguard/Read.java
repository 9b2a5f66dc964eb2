package cacheguard;

import cacheguard.internal.Bytes;
import java.time.Duration;

/** All that shapes a locking read. Callers whose reads are equal can share one. */
record Read(
    Bytes key, boolean servesStale, Duration early, Duration lockTtl, Bytes filter, Bytes item) {}
