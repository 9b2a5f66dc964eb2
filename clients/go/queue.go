package cacheguard

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Queue writes to the cache now, and to the database later, through [Queue.Work]. It keeps the
// latest value of each key. In a cluster, its name and its keys need the same hash tag.
//
// Its writes act at once, in a [Transaction] too. One that gets no answer is not sent again,
// whatever the client's MaxRetries, and its error matches [ErrOutcomeUnknown].
type Queue[T any] struct {
	cache *Typed[T]
	name  string
}

// Queue returns the write-behind queue that is stored under the key name.
func (c *Typed[T]) Queue(name string) *Queue[T] { return &Queue[T]{c, c.engine.policy.prefix + name} }

// Set stores a value, and queues it for the database.
func (q *Queue[T]) Set(ctx context.Context, key string, value T) error {
	p := q.cache.engine.policy
	data, _, err := encode(p, key, value)
	if err != nil {
		return p.failed(ctx, key, err)
	}
	_, err = q.write(ctx, key, "cache.wbset", data)
	return err
}

// Delete makes the key read as [ErrNotFound], and queues the deletion of its row.
func (q *Queue[T]) Delete(ctx context.Context, key string) error {
	_, err := q.write(ctx, key, "cache.wbdel")
	return err
}

func (q *Queue[T]) write(ctx context.Context, key, command string, args ...any) (*redis.Cmd, error) {
	e := q.cache.engine
	if e.closed.Load() {
		return nil, ErrClosed
	} else if err := ended(ctx); err != nil {
		return nil, err
	}
	key = e.policy.prefix + key
	cmd := redis.NewCmd(ctx, append([]any{command, q.name, key}, args...)...)
	e.send(ctx, once(cmd))
	e.siblings.forget(target{name: key})
	err := e.explain(ctx, key, cmd.Err())
	if unanswered(cmd) {
		err = because(ErrOutcomeUnknown, err)
	}
	return cmd, e.policy.failed(ctx, key, err)
}

// Increment adds to a counter, queues the sum for the database, and returns it. The counter is
// stored in decimal, as [JSON] stores an integer.
//
// If Redis does not have the counter, one caller runs seed, which must read the primary database.
// [ErrNotFound] from it counts as zero.
func (q *Queue[T]) Increment(ctx context.Context, key string, by int64, seed func(context.Context) (int64, error)) (int64, error) {
	e := q.cache.engine
	deadline := time.Now().Add(e.policy.maxWait)
	var pause backoff
	for seeds := 0; ; seeds++ {
		cmd, err := q.write(ctx, key, "cache.wbincrby", by)
		if err != nil {
			return 0, err
		} else if cmd.Err() == nil {
			return cmd.Int64()
		}
		if seeds > 1 { // The key is being deleted as fast as it is seeded, or its fills are refused.
			if time.Now().After(deadline) {
				return 0, &ShedError{pause.next()}
			}
			sleep(ctx, e.lifetime.Done(), pause.next())
		}
		if err := q.seed(ctx, e.policy.prefix+key, seed); err != nil {
			return 0, err
		}
	}
}

// seed fetches the counter, with none of the options that could give a value that is not stored.
func (q *Queue[T]) seed(ctx context.Context, key string, seed func(context.Context) (int64, error)) error {
	e, p := q.cache.engine, *q.cache.engine.policy
	if err := runningIn(ctx).checkKeys(e, key); err != nil {
		return err
	}
	p.codec, p.raw, p.equal, p.lag = JSON, false, nil, 0
	p.stale, p.early, p.directLoads, p.guard, p.fallback = 0, 0, 0, nil, nil
	if !p.shedAtMaxWait {
		p.maxWait = maxDuration
	}
	var view *scope // The increment is no part of the transaction, so only the age of that counts.
	if s := scopeOf(ctx); s != nil {
		view = &scope{transaction: &transaction{began: s.began}}
	}
	_, err := fetchOne(e, newCaller(ctx, &p, view), key, answer{}, func(ctx context.Context, _ *Load) (int64, error) {
		count, err := seed(ctx)
		if errors.Is(err, ErrNotFound) {
			return 0, nil
		}
		return count, err
	})
	if errors.Is(err, ErrNotFound) { // A reader has left a null marker, on which no lock is granted.
		_, err = e.do(ctx, key, "cache.invalidate", key)
	}
	return err
}
