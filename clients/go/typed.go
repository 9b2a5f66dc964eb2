package cacheguard

import (
	"time"

	"github.com/redis/go-redis/v9"
)

// Typed is a cache of values of type T. It is safe for concurrent use. Make one with [New] for
// each kind of row, and keep it: callers share loads only within one cache.
type Typed[T any] struct{ engine *engine }

// New returns a cache whose values stay fresh for ttl. It sends nothing, so Redis need not be up.
// The error matches [ErrInvalid].
func New[T any](client redis.UniversalClient, ttl time.Duration, options ...Option) (*Typed[T], error) {
	if client == nil {
		return nil, invalid("the client is nil")
	}
	base := defaultPolicy[T]()
	p, err := override[T](&base, append([]Option{WithTTL(ttl)}, options...))
	if err != nil {
		return nil, err
	}
	s := newServer(client)
	if _, isCluster := client.(clusterClient); p.localSize > 0 && !s.oneNode && !isCluster {
		return nil, invalid("a local cache cannot find the primaries of a %T", client)
	}
	return &Typed[T]{newEngine(s, p)}, nil
}

// Close gives back the cache's tokens, and returns once its goroutines have ended. It leaves the
// client open, and its error is always nil.
//
// Waiting callers get [ErrClosed], as do later calls. A caller that is running its loader still gets
// that result, which is not stored. Background refreshes are cancelled, and workers finish their
// batches. Close waits for both, and for commands that are out, which can take a second. So it
// must not be called from a flush, a background refresh or an event callback.
//
// It also waits up to three seconds for invalidations that are unsent, or that a failover could
// still lose. Those that are left are logged, and reported as [EventDropped].
func (c *Typed[T]) Close() error {
	c.engine.close()
	return nil
}

// begin returns the policy of a call.
func (c *Typed[T]) begin(options []Option) (*policy, error) {
	if c.engine.closed.Load() {
		return nil, ErrClosed
	}
	return override[T](c.engine.policy, options)
}
