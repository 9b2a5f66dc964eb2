package cacheguard

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	probeInterval  = 250 * time.Millisecond
	maxDirectLoads = 1 << 16
	// directRetry is the RetryAfter of a caller that found no place for a direct load.
	directRetry = time.Second
)

// primaryOf returns the options of the key's primary, or nil if that is not known.
func (s *server) primaryOf(ctx context.Context, key string) *redis.Options {
	if cluster, ok := s.client.(clusterClient); ok {
		if node, err := cluster.MasterForKey(ctx, key); err == nil {
			return node.Options()
		}
	}
	options, _ := s.pool.(*redis.Options)
	return options
}

// addressOf returns "" if the key's primary is not known, which stands for every node.
func (s *server) addressOf(ctx context.Context, key string) string {
	if node := s.primaryOf(ctx, key); node != nil {
		return node.Addr
	}
	return ""
}

// isDown reports whether the policy has key loaded directly, without a try at Redis. So a cache
// with direct loads does not pay the client's timeout on every call.
func (e *engine) isDown(ctx context.Context, p *policy, key string) (found bool) {
	if p.directLoads > 0 {
		e.outages.Range(func(address, down any) bool {
			found = down.(*atomic.Bool).Load() && (address == "" || address == e.addressOf(ctx, key))
			return !found
		})
	}
	return found
}

// goesDirect takes note of a read's error, and reports whether the policy has key loaded directly.
func (e *engine) goesDirect(ctx context.Context, p *policy, key string, err error) bool {
	if p.directLoads == 0 {
		return false
	}
	unavailable := errors.Is(err, ErrUnavailable)
	// If callers' deadlines are shorter than the client's timeout, only a probe can see an outage.
	if silent := unavailable && unreachable(err); silent || errors.Is(err, context.DeadlineExceeded) {
		e.probe(context.WithoutCancel(ctx), p, key, err, silent)
	} else if unavailable {
		p.log(ctx, "loading directly", key, err)
	}
	if unavailable {
		p.emit(ctx, Event{Kind: EventError, Key: key, Err: err})
	}
	return unavailable
}

// probe keeps the key's node among the outages until it answers.
func (e *engine) probe(ctx context.Context, p *policy, key string, cause error, isDown bool) {
	address := e.addressOf(ctx, key)
	down, probing := e.outages.LoadOrStore(address, new(atomic.Bool))
	confirm := func() {
		if !down.(*atomic.Bool).Swap(true) {
			p.log(ctx, "loading directly until Redis answers", key, cause)
		}
	}
	if isDown {
		confirm()
	}
	if probing {
		return
	}
	e.spawn(func() {
		defer e.outages.Delete(address)
		for more := true; more; more = sleep(e.lifetime, nil, probeInterval) {
			if _, err := e.inspect(ctx, key); !unreachable(err) || !errors.Is(err, ErrUnavailable) {
				return
			}
			confirm()
		}
	})
}

// A directLimit names a set of slots for direct loads. A call may override their count. Each depth
// has its own, or loaders that fetch could take them all and then wait for one.
type directLimit struct{ count, depth int32 }

// takeDirectSlot waits for a place within the limit, and returns the function that frees it. That
// is nil if the caller has had to stop waiting.
func (e *engine) takeDirectSlot(c *caller) (free func(), _ error) {
	limit := directLimit{int32(min(c.policy.directLoads, maxDirectLoads)), runningIn(c.ctx).depth()}
	known, ok := e.directSlots.Load(limit)
	if !ok {
		slots := make(chan struct{}, limit.count)
		for len(slots) < cap(slots) {
			slots <- struct{}{}
		}
		known, _ = e.directSlots.LoadOrStore(limit, slots)
	}
	slots := known.(chan struct{})
	stopped := false
	err := e.await(c, slots, func() bool {
		stopped = len(slots) == 0 && (c.mustShed() || c.mayStarveLoader())
		return stopped
	})
	if err != nil || stopped {
		return nil, err
	}
	return func() { slots <- struct{}{} }, nil
}
