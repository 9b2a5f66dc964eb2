package cacheguard

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// An InvalidateOption changes what an invalidation does.
type InvalidateOption func(*invalidation) error

type invalidation struct {
	stale, again, hold time.Duration
	version            int64
}

// KeepStale keeps the old value for at most window, for caches that have [WithStale] to serve while
// the new one loads.
func KeepStale(window time.Duration) InvalidateOption {
	return func(i *invalidation) error { return setDuration(&i.stale, "stale", window, 0, maxDuration) }
}

// Again has the server repeat the invalidation after delay, which covers loaders that read a
// lagging database replica.
func Again(delay time.Duration) InvalidateOption {
	return func(i *invalidation) error { return setDuration(&i.again, "again", delay, 1, maxShort) }
}

// AtVersion raises the key's floor to the version of the changed row, so that no lower version is
// stored. For a deleted row, give its last version plus one.
func AtVersion(version int64) InvalidateOption {
	return func(i *invalidation) error { return setVersion(&i.version, version) }
}

// HoldFloor sets how long the key's floor outlives its value. The default is the server's, 10 seconds.
func HoldFloor(hold time.Duration) InvalidateOption {
	return func(i *invalidation) error { return setDuration(&i.hold, "hold", hold, 1, maxShort) }
}

// Invalidate removes a key, and voids any load of it that is in flight. Call it inside a
// [Transaction], or else after the commit.
//
// Outside a transaction the row has changed either way, so the command is sent even if ctx has
// ended. While Redis is unavailable it is repeated, for 5 seconds or until ctx ends. After
// [ErrUnavailable] the cache goes on trying in the background, and meanwhile this process loads the
// key without the cache. It also invalidates again if a failover loses the command.
func (c *Typed[T]) Invalidate(ctx context.Context, key string, options ...InvalidateOption) error {
	return c.invalidate(ctx, target{name: key}, options)
}

// InvalidateTag is like [Typed.Invalidate] for every key that carries the tag, in any cache and on
// every node of a cluster. It takes [KeepStale] and [Again].
func (c *Typed[T]) InvalidateTag(ctx context.Context, tag string, options ...InvalidateOption) error {
	if _, isRing := c.engine.pool.(*redis.RingOptions); isRing {
		return invalid("the servers of a Ring do not tell each other of a tag")
	}
	if err := checkTags([]string{tag}); err != nil {
		return err
	}
	return c.invalidate(ctx, target{tag, true}, options)
}

func (c *Typed[T]) invalidate(ctx context.Context, t target, options []InvalidateOption) error {
	e := c.engine
	w := write{target: target{e.policy.prefix + t.name, t.tag}, invalidation: invalidation{version: noVersion}}
	for _, option := range options {
		if err := option(&w.invalidation); err != nil {
			return err
		}
	}
	if t.tag && (w.version != noVersion || w.hold != 0) {
		return invalid("a tag has no version or floor")
	} else if e.closed.Load() {
		return ErrClosed
	}
	if scopeOf(ctx).open(e, w) {
		return nil
	}
	return e.policy.failed(ctx, w.name, insist(ctx, e.lifetime.Done(), func(ctx context.Context) error {
		_, err := e.outbox.send(ctx, []write{w}, false)
		return err
	}))
}

func (i invalidation) args(t target) []any {
	args := []any{"cache.invalidate", t.name}
	if t.tag {
		args[0] = "cache.invalidatetag"
	}
	if i.stale > 0 {
		args = append(args, "stale", millis(i.stale))
	}
	if i.again > 0 {
		args = append(args, "again", millis(i.again))
	}
	if i.hold > 0 {
		args = append(args, "hold", millis(i.hold))
	}
	return args
}

func withVersion(args []any, version int64) []any {
	if version == noVersion {
		return args
	}
	return append(args, "version", version)
}
