package cacheguard

import (
	"context"
	"errors"
	"slices"
	"time"
)

// A Load is a loader's view of one key: what the cache knows of it, and how to store its row. It
// is valid until the loader returns.
type Load struct {
	lock    *lock
	policy  *policy
	skip    bool
	tainted bool // The loader has used a result that is not stored as fresh.
	err     error
}

// Key returns the key that is being loaded.
func (l *Load) Key() string { return l.policy.bare(l.lock.key) }

// Floor returns the highest version that the key has been given, if the server remembers one. The
// row has then just changed, and a database replica may not have it yet.
func (l *Load) Floor() (version int64, ok bool) {
	return max(l.lock.floor, 0), l.lock.floor != noVersion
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
	// unstored means that what is built from it must not be stored as fresh either.
	unstored bool
}

// load runs the loader for the locks' keys, and gives their tokens back however that ends. It also
// reports whether the loader failed, so that a stale value is better than the error.
func load[T any](ctx context.Context, e *engine, locks []*lock, loader batchLoader[T]) (results []result[T], failed bool) {
	p, s := locks[0].policy, locks[0].scope
	loads, endings := make([]*Load, len(locks)), make([]ending, len(locks))
	for i, l := range locks {
		loads[i] = &Load{lock: l, policy: p}
	}
	unlockAll := func(outcome answer, how ...any) {
		if s.hasWritten() { // What it has met may be of its own transaction's making.
			outcome = answer{}
		}
		for i, l := range locks {
			endings[i] = l.unlock(outcome, how...)
		}
		e.giveBack(endings)
	}
	defer func() {
		if !locks[0].returned.Load() {
			unlockAll(answer{status: statusFailed, err: ErrPanicked}, p.failure()...)
		}
	}()

	results = make([]result[T], len(locks))
	var outcome answer
	var how []any
	err := ended(ctx) // If it ended during the wait, that is no fault of the database.
	if failed = err != nil; !failed {
		if err = runLoader(ctx, e, loads, results, loader); err != nil {
			outcome, how, failed = judge(ctx, p, loads, err)
		}
	}
	if err != nil {
		unlockAll(outcome, how...)
		for i, l := range loads {
			results[i] = result[T]{err: err, unstored: l.skip || l.tainted}
		}
		return results, failed
	}
	written := s.hasWritten()
	for i, l := range loads {
		endings[i] = store(e, l, &results[i], written)
	}
	e.giveBack(endings)
	for i, l := range loads {
		results[i].unstored = l.skip || l.tainted || s.changed(l.lock.key) || endings[i].outcome.unstored && !written
	}
	return results, false
}

func runLoader[T any](ctx context.Context, e *engine, loads []*Load, results []result[T], loader batchLoader[T]) error {
	first, began := loads[0].lock, time.Now()
	r := &running{outer: runningIn(ctx), engine: e, keys: make(map[string]bool, len(loads))}
	for _, l := range loads {
		r.keys[l.lock.key] = true
	}
	defer r.ended.Store(true)
	if first.scope == nil {
		plainLoads.Add(1)
		defer plainLoads.Add(-1)
	}
	err := loader(context.WithValue(ctx, runningKey{}, r), loads, results)
	p := first.policy
	p.emit(ctx, Event{Kind: EventLoad, Key: first.key, Duration: time.Since(began), Err: err})
	for i, l := range loads {
		if l.tainted = r.tainted.Load(); p.source != nil && (results[i].err != nil || err != nil && p.isAnswer(err)) {
			e.checkSource(ctx, p)
		}
	}
	return err
}

// judge returns the outcome of a loader that returned err, and how to unlock. It reports whether
// that was a failure, and not an answer or a mistake, which no stale value may hide.
func judge(ctx context.Context, p *policy, loads []*Load, err error) (outcome answer, how []any, failed bool) {
	// The context is asked, and not err, because some drivers report its end in their own words.
	switch cause := ended(ctx); {
	case p.isAnswer(err):
		return answer{status: statusPassed}, []any{"pass", "drop"}, false
	case cause == context.DeadlineExceeded:
		return answer{}, []any{"failed", "0"}, true
	case cause != nil || errors.Is(err, context.Canceled):
		return answer{}, nil, true
	case !slices.ContainsFunc(loads, func(l *Load) bool { return !l.skip }):
		return answer{status: statusPassed}, []any{"pass"}, false
	}
	p.emit(ctx, Event{Kind: EventError, Key: loads[0].lock.key, Err: err})
	if errors.Is(err, ErrInvalid) {
		return answer{status: statusFailed, err: err}, []any{"pass"}, false
	}
	return answer{status: statusFailed, err: err}, p.failure(), true
}

// failure returns how to unlock after a load that has failed.
func (p *policy) failure() []any {
	if p.backoff > 0 {
		return []any{"failed", millis(p.backoff)}
	}
	return []any{"failed", "0", "pass"}
}

// store returns the ending for a key that has been loaded, and makes its result what a hit gives.
func store[T any](e *engine, l *Load, r *result[T], written bool) ending {
	if l.skip || l.tainted {
		return l.lock.unlock(answer{status: statusPassed}, "pass")
	}
	var data *string
	if l.err == nil && r.err == nil {
		data = new(string)
		*data, r.value, l.err = encode(l.policy, l.lock.key, r.value)
	}
	switch {
	case l.err != nil:
		*r = result[T]{err: l.policy.failed(l.lock.ctx, l.lock.key, l.err)}
		return l.lock.unlock(answer{status: statusFailed, err: l.err}, "pass")
	case written:
		l.lock.scope.deferFill(e, l.policy, l.lock.key, data)
		return l.lock.unlock(answer{}, "pass")
	}
	return l.lock.fill(l.policy, l.lock.scope, data)
}

// refresh starts a load that nobody waits for, unless too many are running.
func refresh[T any](e *engine, locks []*lock, loader batchLoader[T]) (started bool) {
	p := locks[0].policy
	if e.refreshing.Add(1) <= int64(p.refreshes) {
		started = e.inBackground(locks[0].ctx, p, "a background refresh failed", locks[0].key, func(ctx context.Context) error {
			defer e.refreshing.Add(-1)
			ctx, cancel := context.WithTimeout(ctx, p.maxLoad)
			defer cancel()
			results, _ := load(ctx, e, locks, loader)
			for i, r := range results {
				if r.err != nil && !errors.Is(r.err, ErrNotFound) && !p.isAnswer(r.err) && !e.closed.Load() {
					p.log(ctx, "a background refresh failed", locks[i].key, r.err)
					break
				}
			}
			return nil
		})
	}
	if !started {
		e.refreshing.Add(-1)
	}
	return started
}
