package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// workerPause is how long a worker rests after Redis or its flush has failed.
const workerPause = 250 * time.Millisecond

// A Write is a key's latest change, for the database.
type Write[T any] struct {
	Key   string
	Value T
	// Deleted means that the row is to be deleted. There is then no Value.
	Deleted bool
	// Sequence orders a key's writes. A write can be delivered twice, and late, so the database
	// must keep each row's sequence and refuse a lower one.
	Sequence int64
}

// A WorkOption changes how a worker claims writes.
type WorkOption func(*claiming) error

type claiming struct {
	count int
	time  time.Duration
}

// ClaimCount sets the most writes in one flush. The default is 100.
func ClaimCount(count int) WorkOption {
	return func(c *claiming) error {
		if c.count = count; count < 1 {
			return invalid("a claim's count must be positive, and is %d", count)
		}
		return nil
	}
}

// ClaimTime sets how long a flush may take before its context ends and its writes are delivered
// again. The default is 30 seconds.
func ClaimTime(limit time.Duration) WorkOption {
	return func(c *claiming) error { return setDuration(&c.time, "a claim's time", limit, 1, maxShort) }
}

// Work claims writes, calls flush with them, and acknowledges them if it returns nil. Their keys
// then get the cache's ttl. Any number of workers, in any process, can serve one queue.
//
// When ctx ends or the cache is closed, Work finishes the batch that it has and returns nil. It
// logs and outlasts failures of Redis and of flush, and returns an error only for a mistake, such
// as a missing module or permission. A write that cannot be decoded is logged, and stays queued.
func (q *Queue[T]) Work(ctx context.Context, flush func(context.Context, []Write[T]) error, options ...WorkOption) error {
	e, p := q.cache.engine, q.cache.engine.policy
	settings := claiming{100, 30 * time.Second}
	for _, option := range options {
		if err := option(&settings); err != nil {
			return err
		}
	}
	if !e.enter() {
		return ErrClosed
	}
	defer e.tasks.Done()

	stop := e.lifetime.Done()
	for ctx.Err() == nil && !e.closed.Load() {
		claimed, err := q.claim(ctx, settings)
		if len(claimed) > 0 {
			err = q.flush(context.WithoutCancel(ctx), settings, claimed, flush)
		}
		if errors.Is(err, ErrUnavailable) {
			p.warn(ctx, "a worker could not reach its queue", q.name, err)
			sleep(ctx, stop, workerPause)
		} else if err != nil {
			return p.failed(ctx, q.name, err)
		}
	}
	return nil
}

// claim returns [key, value, sequence] for each write. If the queue is idle, it waits for one, but
// then lets others have the connection.
func (q *Queue[T]) claim(ctx context.Context, settings claiming) (claimed []any, err error) {
	e := q.cache.engine
	ask := func(wait time.Duration) (again bool) {
		if ctx.Err() != nil || e.closed.Load() {
			return false
		}
		var cmd *redis.Cmd
		sent := time.Now()
		cmd, err = e.do(context.WithoutCancel(ctx), q.name, "cache.wbclaim", q.name, settings.count, millis(settings.time), "wait", millis(wait))
		claimed, _ = cmd.Slice()
		return err == nil && len(claimed) == 0 && (wait == 0 || time.Since(sent) < wait/2)
	}
	if ask(0) {
		e.siblings.park(ctx, e.lifetime.Done, ask)
	}
	return claimed, err
}

// flush returns only the errors of Redis.
func (q *Queue[T]) flush(ctx context.Context, settings claiming, claimed []any, flush func(context.Context, []Write[T]) error) error {
	e, p := q.cache.engine, q.cache.engine.policy
	writes := make([]Write[T], 0, len(claimed))
	ack := []any{"cache.wback", q.name, millis(p.ttl)}
	for _, fields := range claimed {
		write, err := parseWrite[T](p, fields)
		if err != nil {
			p.warn(ctx, "leaving a write in its queue", write.Key, err)
			continue
		}
		key := write.Key
		write.Key = p.bare(key)
		writes, ack = append(writes, write), append(ack, key, write.Sequence)
	}
	if len(writes) == 0 {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, settings.time)
	defer cancel()
	if err := flush(limited, writes); err != nil {
		p.warn(ctx, "a flush failed, so its writes will be delivered again", q.name, err)
		sleep(ctx, e.lifetime.Done(), workerPause)
		return nil
	}
	return insist(ctx, e.lifetime.Done(), func(ctx context.Context) error {
		_, err := e.do(ctx, q.name, ack...)
		return err
	})
}

func parseWrite[T any](p *policy, reply any) (write Write[T], err error) {
	fields, _ := reply.([]any)
	if len(fields) < 3 {
		return write, fmt.Errorf("cacheguard: a claim gave %d fields", len(fields))
	}
	write.Key, _ = fields[0].(string)
	write.Sequence, _ = fields[2].(int64)
	data, found := fields[1].(string)
	if write.Deleted = !found; found {
		write.Value, err = decode[T](p, write.Key, data, nil)
	}
	return write, err
}
