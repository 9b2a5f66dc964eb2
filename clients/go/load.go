package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"
)

// A Load is a loader's view of one key: what the cache knows of it, and how to store its row. It
// is valid until the loader returns.
type Load struct {
	key    string
	floor  int64
	policy *policy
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
	own := *l.policy
	if err := option(&own); l.err == nil {
		l.err = err
	}
	l.policy = &own
}

// A batchLoader sets each key's result to its value, or to ErrNotFound.
type batchLoader[T any] func(context.Context, []*Load, []result[T]) error

// A result is what a caller gets for a key.
type result[T any] struct {
	value T
	err   error
	// failed means that the loader failed, so that a stale value is better than err.
	failed bool
	// unstored means that what is built from it must not be stored as fresh either.
	unstored bool
}

// failure returns the ending of a load that has failed.
func (p *policy) failure() ending {
	if p.backoff > 0 {
		return unlock("failed", millis(p.backoff))
	}
	return unlock("failed", "0", "pass")
}

// load runs the loader for the hold's keys, and releases the hold however that ends. The results
// are in the order of the hold's locks.
func load[T any](ctx context.Context, h *hold, loader batchLoader[T]) []result[T] {
	e, p := h.engine, h.policy
	loads, results := make([]*Load, len(h.locks)), make([]result[T], len(h.locks))
	for i, l := range h.locks {
		loads[i] = &Load{key: l.key, floor: l.floor, policy: p}
	}
	fail := func(err error, failed, unstored bool) []result[T] {
		for i := range results {
			results[i] = result[T]{err: err, failed: failed, unstored: unstored || loads[i].skip}
		}
		return results
	}
	if err := ended(ctx); err != nil { // It ended during the wait: no fault of the database.
		h.abandon()
		return fail(err, true, false)
	}
	returned := false
	defer func() {
		if !returned {
			h.release(p.failure(), outcome{answer: answer{err: ErrPanicked}, loaded: true})
		}
	}()

	began := time.Now()
	tainted, err := runLoader(ctx, h, loads, results, loader)
	p.emit(ctx, Event{Kind: EventLoad, Key: loads[0].key, Duration: time.Since(began), Err: err})
	if p.source != nil && (slices.ContainsFunc(results, func(r result[T]) bool { return r.err != nil }) || err != nil && p.isAnswer(err)) {
		e.checkSource(ctx, p)
	}
	if err != nil {
		return fail(err, releaseFailed(ctx, h, loads, err), tainted)
	}

	// Only a load of one key has followers.
	shared, written := outcome{loaded: true}, h.scope.hasWritten()
	commands := make([][]any, 0, len(loads))
	for i, l := range loads {
		r, held := &results[i], h.locks[i]
		var data *string
		l.skip = l.skip || tainted
		if !l.skip && l.err == nil && r.err == nil {
			data = new(string)
			*data, r.value, l.err = encode(l.policy, l.key, r.value)
		}
		var command []any
		switch {
		case l.skip:
			shared = outcome{pass: true}
		case l.err != nil:
			*r, shared.answer = result[T]{err: l.err}, answer{err: p.failed(ctx, l.key, l.err)}
		case written:
			h.scope.deferFill(e, l.policy, l.key, data)
		case data != nil:
			command, shared.answer = fill(l.policy, h.scope, data, held), answer{status: statusHit, value: *data}
		default:
			command, shared.answer = fill(l.policy, h.scope, nil, held), answer{status: statusAbsent}
		}
		if command == nil {
			command = unlock("pass")(held)
		}
		if held.token != "" {
			commands = append(commands, command)
		}
		r.unstored = l.skip || h.scope.changed(l.key)
	}
	if written {
		shared = outcome{again: true}
	}
	stored := h.release(func(lock) (next []any) { next, commands = commands[0], commands[1:]; return next }, shared)
	for i := range results {
		results[i].unstored = results[i].unstored || !stored && !written
	}
	returned = true
	return results
}

// runLoader also reports whether the loader has used a result that is not stored as fresh.
func runLoader[T any](ctx context.Context, h *hold, loads []*Load, results []result[T], loader batchLoader[T]) (tainted bool, _ error) {
	r := &running{outer: runningIn(ctx), cache: h.engine.identity, loads: loads, depth: directDepth(ctx)}
	defer r.ended.Store(true)
	if h.locks[0].token == "" {
		r.depth++
	}
	if h.scope == nil {
		plainLoads.Add(1)
		defer plainLoads.Add(-1)
	}
	err := loader(context.WithValue(ctx, runningKey{}, r), loads, results)
	return r.tainted.Load(), err
}

// releaseFailed releases the hold of a loader that returned err. It reports whether that was a
// failure, and not an answer or a mistake, which no stale value may hide.
func releaseFailed(ctx context.Context, h *hold, loads []*Load, err error) bool {
	p, shared := h.policy, outcome{answer: answer{err: err}, loaded: true}
	if h.scope.hasWritten() {
		shared = outcome{again: true}
	}
	// The context is asked, and not err, because some drivers report its end in their own words.
	switch cause := ended(ctx); {
	case p.isAnswer(err):
		h.release(unlock("pass", "drop"), outcome{pass: true})
		return false
	case cause == context.DeadlineExceeded:
		h.release(unlock("failed", "0"), outcome{again: true})
	case cause != nil || errors.Is(err, context.Canceled):
		h.abandon()
	case !slices.ContainsFunc(loads, func(l *Load) bool { return !l.skip }):
		h.release(unlock("pass"), outcome{pass: true})
		return false
	case errors.Is(err, ErrInvalid):
		p.emit(ctx, Event{Kind: EventError, Key: loads[0].key, Err: err})
		h.release(unlock("pass"), shared)
		return false
	default:
		p.emit(ctx, Event{Kind: EventError, Key: loads[0].key, Err: err})
		h.release(p.failure(), shared)
	}
	return true
}

// refresh runs a load that nobody waits for, or gives its locks back if too many are running.
func refresh[T any](h *hold, loader batchLoader[T]) {
	e, p, key := h.engine, h.policy, h.locks[0].key
	task := func() {
		defer e.refreshing.Add(-1)
		ctx, stop := detach(h.ctx, e.lifetime)
		defer stop()
		ctx, cancel := context.WithTimeout(ctx, p.maxLoad)
		defer cancel()
		defer func() {
			if cause := recover(); cause != nil {
				p.warn(ctx, "a background refresh panicked", key, fmt.Errorf("%w: %v\n%s", ErrPanicked, cause, debug.Stack()))
			}
		}()
		for i, r := range load(ctx, h, loader) {
			if r.err != nil && !errors.Is(r.err, ErrNotFound) && !p.isAnswer(r.err) && !e.closed.Load() {
				p.log(ctx, "a background refresh failed", h.locks[i].key, r.err)
				return
			}
		}
	}
	if e.refreshing.Add(1) > int64(p.refreshes) || !e.spawn(task) {
		e.refreshing.Add(-1)
		h.abandon()
	}
}
