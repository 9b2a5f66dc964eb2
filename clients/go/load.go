package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// A Load is a loader's view of one key: what the cache knows of it, and how to store its row. It
// is valid until the loader returns.
type Load struct {
	key    string
	floor  int64
	policy policy
	skip   bool
	err    error
}

// Key returns the key that is being loaded.
func (l *Load) Key() string { return l.key }

// Floor returns the highest version that the key has been given, if the server remembers one. The
// row has then just changed, and a database replica may not have it yet.
func (l *Load) Floor() (version int64, ok bool) {
	return max(l.floor, 0), l.floor != noVersion
}

// SetVersion gives the version of the row, or of its absence. See [WithVersion].
func (l *Load) SetVersion(version int64) { l.apply(WithVersion(version)) }

// AddTags adds tags to those of the cache and the call. See [WithTags].
func (l *Load) AddTags(tags ...string) { l.apply(WithTags(tags...)) }

// SetTTL sets how long this row stays fresh.
func (l *Load) SetTTL(ttl time.Duration) { l.apply(WithTTL(ttl)) }

// SkipCache makes the loader's value or error its own caller's alone. Nothing is stored, the load
// does not count as failed, and the callers that waited for it load side by side.
func (l *Load) SkipCache() { l.skip = true }

func (l *Load) apply(option Option) {
	if err := option(&l.policy); l.err == nil {
		l.err = err
	}
}

// A batchLoader gives a value for each key that has a row.
type batchLoader[T any] func(context.Context, []*Load) (map[string]T, error)

// A result is what a caller gets for a key.
type result[T any] struct {
	value T
	err   error
	// failed means that the loader failed, so that a stale value is better than err.
	failed bool
}

// load runs the loader for the hold's keys, and releases the hold however that ends.
func load[T any](ctx context.Context, h *hold, loader batchLoader[T]) map[string]result[T] {
	p := h.policy
	loads := make([]*Load, len(h.locks))
	for i, l := range h.locks {
		loads[i] = &Load{key: l.key, floor: l.floor, policy: *p}
	}
	results := make(map[string]result[T], len(loads))
	fail := func(err error, failed bool) map[string]result[T] {
		for _, l := range h.locks {
			results[l.key] = result[T]{err: err, failed: failed}
		}
		return results
	}
	if err := ended(ctx); err != nil { // It ended during the wait: no fault of the database.
		h.abandon()
		return fail(err, true)
	}
	defer h.release(unlock("failed"), outcome{answer: answer{err: ErrPanicked}, loaded: true})

	if h.locks[0].token == "" {
		ctx = insideDirectLoad(ctx)
	}
	began := time.Now()
	rows, err := runLoader(ctx, h.engine, loads, loader)
	event := Event{Kind: EventLoad, Key: loads[0].key, Duration: time.Since(began)}
	notFound := ErrNotFound
	if errors.Is(err, ErrNotFound) && len(loads) == 1 {
		rows, notFound, err = nil, err, nil
	}
	event.Err = err
	p.emit(ctx, event)
	if err != nil {
		return fail(err, releaseFailed(ctx, h, loads, err))
	}

	// Only a load of one key has followers.
	shared := outcome{loaded: true}
	fills := make(map[string]ending, len(loads))
	for _, l := range loads {
		value, found := rows[l.key]
		r, data := prepare(l, value, found)
		switch {
		case r.err != nil:
			fills[l.key], shared.answer = unlock("pass"), answer{err: p.failed(ctx, l.key, r.err)}
		case l.skip:
			fills[l.key], shared = unlock("pass"), outcome{pass: true}
		case found:
			fills[l.key], shared.answer = l.fill(&data), answer{status: statusHit, value: data}
		default:
			fills[l.key], shared.answer = l.fill(nil), answer{status: statusAbsent}
		}
		if !found && r.err == nil {
			r.err = notFound
		}
		results[l.key] = r
	}
	h.release(func(l lock) []any { return fills[l.key](l) }, shared)
	return results
}

// prepare encodes a row. Its caller gets the row decoded again, just as from a hit, and so learns
// at once of a codec that cannot read what it writes.
func prepare[T any](l *Load, value T, found bool) (r result[T], data string) {
	switch {
	case l.skip:
		r.value = value
	case l.err != nil:
		r.err = l.err
	case found:
		if data, r.err = encode(l.policy.codec, l.key, value); r.err == nil {
			r.value, r.err = decode[T](l.policy.codec, l.key, []byte(data))
		}
	}
	return r, data
}

func (l *Load) fill(data *string) ending {
	return func(held lock) []any { return append(writeArgs(&l.policy, l.key, data), "token", held.token) }
}

// releaseFailed releases the hold of a loader that returned err. It reports whether that was a
// failure, and not a result that is just not to be cached.
func releaseFailed(ctx context.Context, h *hold, loads []*Load, err error) bool {
	skip := true
	for _, l := range loads {
		skip = skip && l.skip
	}
	// The context is asked, and not err, because some drivers report its end in their own words.
	switch cause := ended(ctx); {
	case cause == context.DeadlineExceeded:
		h.release(unlock("failed", "0"), outcome{again: true})
	case cause != nil || errors.Is(err, context.Canceled):
		h.abandon()
	case skip:
		h.release(unlock("pass"), outcome{pass: true})
		return false
	default:
		h.policy.emit(ctx, Event{Kind: EventError, Key: loads[0].key, Err: err})
		h.release(unlock("failed"), outcome{answer: answer{err: err}, loaded: true})
	}
	return true
}

// refresh runs a load that nobody waits for, or gives its locks back if too many are running.
func refresh[T any](h *hold, loader batchLoader[T]) {
	e, p, key := h.engine, h.policy, h.locks[0].key
	task := func() {
		defer e.refreshing.Add(-1)
		ctx, cancel := context.WithTimeout(h.ctx, p.maxLoad)
		defer cancel()
		defer func() {
			if cause := recover(); cause != nil {
				p.warn(ctx, "a background refresh panicked", key, fmt.Errorf("%w: %v\n%s", ErrPanicked, cause, debug.Stack()))
			}
		}()
		for key, r := range load(ctx, h, loader) {
			if r.err != nil && !errors.Is(r.err, ErrNotFound) && !e.closed.Load() {
				p.log(ctx, "a background refresh failed", key, r.err)
				return
			}
		}
	}
	if e.refreshing.Add(1) > int64(p.refreshes) || !e.spawn(task) {
		e.refreshing.Add(-1)
		h.abandon()
	}
}
