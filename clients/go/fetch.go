package cacheguard

import (
	"context"
	"errors"
	"slices"
	"time"
)

// maxDiscards is how many stored values one call replaces because it cannot decode them. After
// that, something else keeps writing the key, and the caller loads for itself.
const maxDiscards = 3

// Fetch returns the key's value. If there is none, one caller runs its loader, on its own
// goroutine and with its own context, and the others wait for that result. If that caller's
// context ends, one of the others loads instead.
//
// A loader returns [ErrNotFound] if there is no such row, and that is cached too. For an error
// such as sql.ErrNoRows, see [WithAnswers]. Any other error is a failure of the database: the
// callers that shared the load get the stale value if there is one, and else that same error.
//
// Each caller gets a value of its own, as decoded by the codec.
func (c *Typed[T]) Fetch(ctx context.Context, key string, loader func(context.Context) (T, error), options ...Option) (T, error) {
	return c.FetchWith(ctx, key, func(ctx context.Context, _ *Load) (T, error) { return loader(ctx) }, options...)
}

// FetchWith is like [Typed.Fetch], for a loader that needs the key's floor, gives tags or a
// version, or may keep its result out of the cache.
func (c *Typed[T]) FetchWith(ctx context.Context, key string, loader func(context.Context, *Load) (T, error), options ...Option) (none T, _ error) {
	e, s := c.engine, scopeOf(ctx)
	p, err := c.begin(options)
	if err != nil {
		return none, err
	}
	key = p.prefix + key
	if err := runningIn(ctx).checkKeys(e, key); err != nil {
		return none, err
	}
	a := e.readFresh(ctx, p, s, key)
	if value, ok := hit[T](ctx, p, key, a); ok {
		return value, nil
	}
	return fetchOne(e, newCaller(ctx, p, s), key, a, loader)
}

// fetchOne goes on from the answer of a read that took no lock.
func fetchOne[T any](e *engine, c *caller, key string, a answer, loader func(context.Context, *Load) (T, error)) (T, error) {
	f := fetch[T]{caller: c, engine: e, loader: func(ctx context.Context, loads []*Load, results []result[T]) (err error) {
		if results[0].value, err = loader(ctx, loads[0]); errors.Is(err, ErrNotFound) {
			results[0], err = result[T]{err: err}, nil
		}
		return err
	}}
	f.add(key, a)
	f.run()
	return f.wants[0].value, f.wants[0].err
}

// A fetch is one call's search for the keys that were no hits.
//
// It goes in passes: read each key, load those whose locks it has won, and collect a load that it
// shares. It waits in the server for one key only, at the start of a pass, when it holds no lock.
// So two batches cannot wait for each other, and keys that come free together make one query.
type fetch[T any] struct {
	*caller
	engine  *engine
	loader  batchLoader[T]
	isBatch bool
	wants   []*want[T]
}

// A want is one key of a fetch.
type want[T any] struct {
	question
	result[T]
	share    share // Of its latest read.
	done     bool
	skipped  bool // It has not sent CACHE.FRESH.
	unasked  bool // It takes no lock, and so has not been told of a null marker.
	limited  bool // Its load counts towards the limit on direct loads.
	queued   bool // It was once busy past max-wait, though nobody held its lock.
	counted  bool // As a hit or a miss.
	discards int
}

func (f *fetch[T]) add(key string, fresh answer) {
	w := &want[T]{question: newQuestion(f.policy, key), skipped: fresh.status == statusSkipped}
	if f.wants = append(f.wants, w); fresh.err != nil || fresh.status == statusAbsent {
		f.use(w, fresh)
	} else if private(f.policy, f.scope) {
		w.unasked = fresh.status != statusBypassed
		f.goDirect(w, false)
	} else if fresh.status == statusBypassed {
		f.goDirect(w, true)
	}
}

// findDeleted ends the search for rows whose deletion has yet to be flushed. Their null markers have
// no end. A key is loaded if Redis does not tell.
func (f *fetch[T]) findDeleted() {
	var wants []*want[T]
	var questions []question
	for _, w := range f.wants {
		if w.unasked {
			wants, questions = append(wants, w), append(questions, w.question)
		}
	}
	for i, a := range f.engine.peek(f.ctx, questions...) {
		if a.status == statusAbsent && a.time < 0 {
			f.use(wants[i], a)
		}
	}
}

func (f *fetch[T]) run() {
	f.findDeleted()
	for pending := slices.Clone(f.wants); ; f.pass(pending) {
		if pending = slices.DeleteFunc(pending, func(w *want[T]) bool { return w.done }); len(pending) == 0 {
			break
		}
	}
	if outer := runningIn(f.ctx); outer != nil && slices.ContainsFunc(f.wants, func(w *want[T]) bool { return w.unstored }) {
		outer.tainted.Store(true)
	}
}

func (f *fetch[T]) pass(pending []*want[T]) {
	defer func() { // A codec, a hook or a callback may panic.
		for _, w := range pending {
			if w.share.leads {
				f.engine.abandon(w.share.lock)
			}
			w.share = share{answer: answer{status: w.share.status}}
		}
	}()
	began := time.Now()
	hasStopped := f.read(pending)
	var leading []*want[T]
	for _, w := range pending {
		s := &w.share
		if s.leads {
			leading = append(leading, w)
		} else if s.lock != nil {
			s.answer, s.waited = f.engine.follow(f.caller, s.lock), true
		}
		if s.waited || s.status == statusBusy {
			f.count(w, EventMiss)
		}
		if s.waited {
			f.policy.emit(f.ctx, Event{Kind: EventWait, Key: w.key, Duration: time.Since(began)})
		}
		if s.status != statusBusy || hasStopped || s.lock != nil {
			f.use(w, s.answer)
		}
	}
	if leading != nil {
		f.lead(leading)
	}
}

// read gives each key a share, and reports whether the caller has stopped waiting. A batch waits
// only when all its keys are busy.
func (f *fetch[T]) read(wants []*want[T]) (hasStopped bool) {
	if f.isBatch {
		id := randomID()
		for _, w := range wants {
			w.batch = id
		}
	}
	if w := wants[0]; !f.isBatch || !slices.ContainsFunc(wants, func(w *want[T]) bool { return w.share.status != statusBusy || w.direct }) {
		if w.share = f.engine.join(f.caller, w.question); !f.isBatch && !w.direct && !w.share.waited {
			f.engine.misses.count(w.share)
		}
		hasStopped, wants = w.share.status == statusBusy, wants[1:]
	}
	if len(wants) > 0 {
		questions := make([]question, len(wants))
		for i, w := range wants {
			questions[i] = w.question
		}
		shares, err := f.engine.tryLocks(f.caller, questions...)
		for i, w := range wants {
			if w.share = (share{answer: answer{err: err}}); err == nil {
				w.share = shares[i]
			}
		}
	}
	return hasStopped
}

// use acts on an answer. A key that this leaves with no result is loaded, or read again.
func (f *fetch[T]) use(w *want[T], a answer) {
	switch a.status {
	case statusHit:
		if value, err := decode[T](f.policy, w.key, a.value, a.bytes); err != nil {
			f.discard(w, err)
		} else {
			f.count(w, EventHit)
			w.result, w.done = result[T]{value: value, unstored: a.unstored}, true
		}
	case statusAbsent:
		f.count(w, EventHit)
		w.result, w.done = result[T]{err: ErrNotFound, unstored: a.unstored}, true
	case statusMiss:
		f.count(w, EventMiss)
	case statusBusy:
		f.stopWaiting(w, a)
	case statusShed:
		f.shed(w, a.time)
	case statusFailed:
		w.err, w.done = a.err, true
	case statusPassed:
		w.only = f.caller
	default:
		if a.err != nil {
			f.readFailed(w, a.err)
		}
	}
}

func (f *fetch[T]) readFailed(w *want[T], err error) {
	switch e := f.engine; {
	case w.skipped && err != ErrClosed && ended(f.ctx) == nil: // The server may still serve reads.
		w.skipped = false
		f.use(w, e.sendFresh(f.ctx, f.policy, f.scope, w.key))
	case e.goesDirect(f.ctx, f.policy, w.key, err):
		f.goDirect(w, true)
	default:
		w.err, w.done = f.policy.failed(f.ctx, w.key, err), true
	}
}

// discard has a value that cannot be decoded loaded again. Of the callers that got it, one deletes
// the key: if each did, each would void the lock of the one before.
func (f *fetch[T]) discard(w *want[T], cause error) {
	f.count(w, EventMiss)
	f.policy.warn(f.ctx, "loading a key again, because its value cannot be decoded", w.key, cause)
	var err error
	remove := func() { _, err = f.engine.do(f.ctx, w.key, "cache.invalidate", w.key) }
	switch w.discards++; {
	case w.share.leads:
	case w.discards > maxDiscards || w.share.token != "": // A refresh that has begun must keep its lock.
		f.goDirect(w, true)
	case w.share.discard != nil:
		w.share.discard.Do(remove)
	default:
		remove()
	}
	if err != nil {
		f.readFailed(w, err)
	}
}

// stopWaiting has the key loaded without its lock, unless the caller waits at a gate. The read's
// answer is the same for both.
func (f *fetch[T]) stopWaiting(w *want[T], busy answer) {
	switch {
	case f.mustShed():
		f.shed(w, busy.time)
	case !f.overdue() || w.share.lock != nil || f.engine.mayBeLocked(f.ctx, w.key):
		w.only = nil
		f.goDirect(w, false)
	case w.queued:
		f.shed(w, busy.time)
	default: // The lock may have only just ended, so it reads once more.
		w.queued, w.only = true, f.caller
	}
}

// goDirect has the key loaded without Redis.
func (f *fetch[T]) goDirect(w *want[T], limited bool) {
	if private(f.policy, f.scope) {
		w.only = f.caller
	}
	w.direct, w.kind = true, f.caller.kind()
	w.limited = limited && f.policy.directLoads > 0
}

func (f *fetch[T]) shed(w *want[T], retryAfter time.Duration) {
	shed := &ShedError{max(retryAfter, time.Millisecond)}
	f.count(w, EventMiss)
	f.policy.emit(f.ctx, Event{Kind: EventShed, Key: w.key, Err: shed})
	w.result, w.done = result[T]{err: shed, unstored: true}, true
	if fallback, _ := f.policy.fallback.(func(context.Context, string, *ShedError) (T, error)); fallback != nil {
		w.value, w.err = fallback(f.ctx, f.policy.bare(w.key), shed)
	}
}

// lead loads the keys whose locks it has won, or refreshes those that have a result already.
func (f *fetch[T]) lead(wants []*want[T]) {
	locks := make([]*lock, len(wants))
	for i, w := range wants {
		locks[i] = w.share.lock
	}
	if f.policy.refreshes > 0 && f.scope == nil && !slices.ContainsFunc(wants, func(w *want[T]) bool { return !w.done }) {
		if refresh(f.engine, locks, f.loader) {
			for _, w := range wants {
				w.share.leads = false
			}
		}
		return
	}
	if slices.ContainsFunc(wants, func(w *want[T]) bool { return w.limited }) {
		free, err := f.engine.takeDirectSlot(f.caller)
		if free != nil {
			defer free()
		} else if err != nil || f.mustShed() {
			for _, w := range wants {
				if !w.done && err == nil {
					f.shed(w, directRetry)
				} else if !w.done {
					f.readFailed(w, err)
				}
			}
			return
		}
	}
	results, failed := load(f.ctx, f.engine, locks, f.loader)
	if i := slices.IndexFunc(wants, func(w *want[T]) bool { return w.done }); failed && i >= 0 {
		f.policy.log(f.ctx, "serving a stale value: its refresh failed", wants[i].key, results[i].err)
	}
	for i, w := range wants {
		if !w.done || !failed {
			w.result, w.done = results[i], true
		}
	}
	if f.isBatch { // Its own load is no part of its wait for the other keys.
		later := *f.caller
		later.deadline = f.deadline.Add(time.Since(locks[0].won))
		f.caller = &later
	}
}

func (f *fetch[T]) count(w *want[T], kind EventKind) {
	if !w.counted {
		w.counted = true
		f.policy.emit(f.ctx, Event{Kind: kind, Key: w.key})
	}
}
