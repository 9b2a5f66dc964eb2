package cacheguard

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Queue writes to the cache now, and to the database later, through [Queue.Work]. It keeps the
// latest value of each key. In a cluster, its name and its keys need the same hash tag.
type Queue[T any] struct {
	cache *Typed[T]
	name  string
}

// Queue returns the write-behind queue that is stored under the key name.
func (c *Typed[T]) Queue(name string) *Queue[T] { return &Queue[T]{c, name} }

// Set stores a value, and queues it for the database.
func (q *Queue[T]) Set(ctx context.Context, key string, value T) error {
	data, err := encode(q.cache.policy.codec, key, value)
	if err != nil {
		return q.cache.policy.failed(ctx, key, err)
	}
	return q.write(ctx, key, "cache.wbset", q.name, key, data)
}

// Delete makes the key read as [ErrNotFound], and queues the deletion of its row.
func (q *Queue[T]) Delete(ctx context.Context, key string) error {
	return q.write(ctx, key, "cache.wbdel", q.name, key)
}

func (q *Queue[T]) write(ctx context.Context, key string, args ...any) error {
	p, err := q.cache.begin(nil)
	if err != nil {
		return err
	}
	_, err = q.cache.engine.do(ctx, key, args...)
	return p.failed(ctx, key, err)
}

// Increment adds to a counter, queues the sum for the database, and returns it. The counter is
// stored in decimal, as [JSON] stores an integer.
//
// If Redis does not have the counter, one caller runs seed, which must read the primary database.
// [ErrNotFound] from it counts as zero.
//
// An increment that gets no answer is not sent again, whatever the client's MaxRetries. The error
// then matches [ErrOutcomeUnknown].
func (q *Queue[T]) Increment(ctx context.Context, key string, by int64, seed func(context.Context) (int64, error)) (int64, error) {
	e := q.cache.engine
	p, err := q.cache.begin(nil)
	if err != nil {
		return 0, err
	}
	deadline := time.Now().Add(p.maxWait)
	var pause backoff
	for seeds := 0; ; seeds++ {
		if err := ended(ctx); err != nil {
			return 0, err
		}
		cmd, unknown := e.sendOnce(ctx, "cache.wbincrby", q.name, key, by)
		sum, err := cmd.Int64()
		if !errors.Is(err, redis.Nil) {
			explained := e.explain(ctx, key, err)
			if unknown {
				explained = &clientError{ErrOutcomeUnknown, explained}
			}
			return sum, p.failed(ctx, key, explained)
		}
		if seeds > 1 { // The key is being deleted as fast as it is seeded, or its fills are refused.
			if time.Now().After(deadline) {
				return 0, &ShedError{pause.next()}
			}
			sleep(ctx, e.lifetime.Done(), pause.next())
		}
		if err := q.seed(ctx, key, seed); err != nil {
			return 0, err
		}
	}
}

// seed fetches the counter, with none of the options that could give a value that is not stored.
func (q *Queue[T]) seed(ctx context.Context, key string, seed func(context.Context) (int64, error)) error {
	e, p := q.cache.engine, *q.cache.policy
	p.codec, p.raw = JSON, false
	p.stale, p.early, p.directLoads, p.guard, p.fallback = 0, 0, 0, nil, nil
	_, err := newFetch[int64](ctx, e, &p, key).runShared(oneKey(func(ctx context.Context, _ *Load) (int64, error) {
		count, err := seed(ctx)
		if errors.Is(err, ErrNotFound) {
			return 0, nil
		}
		return count, err
	}))
	if errors.Is(err, ErrNotFound) { // A reader has left a null marker, on which no lock is granted.
		_, err = e.do(ctx, key, "cache.invalidate", key)
	}
	return err
}
