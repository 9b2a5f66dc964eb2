package cacheguard

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	openTime     = 30 * time.Second
	prolongEvery = openTime / 3
	maxDeferred  = 1000

	// commitTime is how long changes stay open after a context has ended their transaction.
	commitTime = time.Second
)

// A driver fails when its context ends or its connection breaks, though the database may yet commit.
// So a change that seems undone is sent again after each of these times.
var repeatAfter = []time.Duration{2 * time.Second, openTime}

// Transaction calls body, which begins a database transaction and ends it, and returns body's
// error. Nil means that it has committed; an error or a panic, that it has rolled back. Every cache
// that is given body's context, or one derived from it, takes part:
//
//   - An invalidation or a put keeps its key from being filled until the transaction has ended, and
//     then takes effect. If this process dies after the commit, the old row is still not served.
//   - A fetch of such a key runs its loader, so the transaction sees its own writes.
//   - What a fetch loads is stored only after the commit, and only if its key has not changed since
//     Transaction was called.
//
// A failure of Redis never fails the transaction's invalidations and puts: the cache sends them
// later. A call inside another is a savepoint. If it outlives that one, on another goroutine, the
// changes of both take effect when it returns. After an error its keys are invalidated again, 2 and
// 30 seconds later, since a commit that seems to have failed may yet succeed.
func Transaction(ctx context.Context, body func(context.Context) error) error {
	return transact(ctx, body, true)
}

// ReadOnlyTransaction is like [Transaction], for a body that does not write to the database. Its
// loads are stored at once, and shared with other callers. From its first invalidation or put it
// counts as one that writes.
func ReadOnlyTransaction(ctx context.Context, body func(context.Context) error) error {
	return transact(ctx, body, false)
}

func transact(ctx context.Context, body func(context.Context) error, writes bool) (err error) {
	s := &scope{outer: scopeOf(ctx)}
	if s.outer != nil && s.outer.join() {
		s.transaction = s.outer.transaction
	} else {
		s = &scope{transaction: &transaction{ctx: context.WithoutCancel(ctx), began: time.Now(), calls: 1}}
	}
	if writes {
		s.written.Store(true)
		s.locksRows.Store(true)
	}
	committed := false
	defer func() {
		s.rolledBack.Store(!committed)
		s.returned.Store(true)
		s.leave(err != nil && (ended(ctx) != nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)))
	}()
	err = body(context.WithValue(ctx, scopeKey{}, s))
	committed = err == nil
	return err
}

// A scope is a transaction or one of its savepoints. A caller that is in neither has a nil one.
type scope struct {
	*transaction
	outer                *scope
	returned, rolledBack atomic.Bool
}

type scopeKey struct{}

func scopeOf(ctx context.Context) *scope {
	if s, _ := ctx.Value(scopeKey{}).(*scope); s.running() {
		return s
	}
	return nil
}

func (s *scope) running() bool { return s != nil && (!s.returned.Load() || s.outer.running()) }

func (s *scope) undone() bool { return s != nil && (s.rolledBack.Load() || s.outer.undone()) }

func (s *scope) hasWritten() bool { return s != nil && s.written.Load() }

// lag returns how old the caller's view of the database is at a moment, with the cache's own lag.
func (s *scope) lag(at time.Time, fixed time.Duration) time.Duration {
	return max(at.Sub(s.viewAt(at)), 0) + fixed
}

// viewAt returns when the view of a load that starts now began.
func (s *scope) viewAt(now time.Time) time.Time {
	if s == nil {
		return now
	}
	return s.began
}

type transaction struct {
	ctx     context.Context
	began   time.Time
	written atomic.Bool
	// locksRows is false while every scope is read-only. Nothing then keeps a put's row current.
	locksRows atomic.Bool

	mu       sync.Mutex // It is held while OPEN is sent, so that none can follow its CLOSE.
	calls    int        // Its scopes that have not returned. It ends with the last.
	id       string
	parts    map[*engine]*part
	keys     map[string]*engine // Those that it has invalidated or put, with the last cache to do so.
	tagged   bool               // It has invalidated a tag, which any key may carry.
	deferred int
	silent   bool // An OPEN has found Redis unavailable.
	prolong  *time.Timer
}

// A part is what a transaction has left to do in one cache.
type part struct {
	changes map[target][]change
	fills   map[string]deferredFill
}

type change struct {
	write
	scope *scope
}

type deferredFill struct {
	policy *policy
	data   *string
	scope  *scope
}

func (t *transaction) partIn(e *engine) *part {
	if t.parts == nil {
		t.parts, t.keys = map[*engine]*part{}, map[string]*engine{}
	}
	if t.parts[e] == nil {
		t.parts[e] = &part{map[target][]change{}, map[string]deferredFill{}}
	}
	return t.parts[e]
}

// changed reports whether the transaction may have changed what the key holds.
func (s *scope) changed(key string) bool {
	if !s.hasWritten() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tagged || s.keys[key] != nil
}

// open opens a change for each write, and keeps the writes for the transaction's end. It reports
// whether the caller is in a transaction.
func (s *scope) open(e *engine, writes ...write) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls == 0 {
		return false
	}
	if s.written.Store(true); s.id == "" {
		s.id, s.prolong = randomID(), time.AfterFunc(prolongEvery, s.reopen)
	}
	changes := s.partIn(e).changes
	var opens []write
	for _, w := range writes {
		earlier := changes[w.target]
		if len(earlier) == 0 || earlier[len(earlier)-1].stale != w.stale {
			opens = append(opens, w)
		}
		if changes[w.target] = append(earlier, change{w, s}); w.tag {
			s.tagged = true
		} else {
			s.keys[w.name] = e
		}
	}
	s.sendOpens(e, opens)
	return true
}

func (t *transaction) sendOpens(e *engine, writes []write) {
	if t.silent {
		return
	}
	for i, w := range writes {
		writes[i] = write{target: w.target, invalidation: invalidation{stale: w.stale, version: noVersion}, id: t.id, opens: true}
	}
	replies, _ := e.outbox.exchange(t.ctx, writes, true)
	for i, reply := range replies {
		if err := reply.Err(); err != nil {
			t.silent = temporary(err)
			e.policy.warn(t.ctx, "could not open a change", writes[i].name, err)
			return
		}
	}
}

func (t *transaction) reopen() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.calls == 0 {
		return
	}
	t.prolong.Reset(prolongEvery)
	for e, part := range t.parts {
		var writes []write
		for _, changes := range part.changes {
			writes = append(writes, changes[len(changes)-1].write)
		}
		t.sendOpens(e, writes)
	}
}

// deferFill keeps a loaded row for the commit.
func (s *scope) deferFill(e *engine, p *policy, key string, data *string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls > 0 && !s.tagged && s.deferred < maxDeferred {
		fills := s.partIn(e).fills
		s.deferred -= len(fills)
		fills[key] = deferredFill{p, data, s}
		s.deferred += len(fills)
	}
}

// join counts another scope, unless the transaction has ended.
func (t *transaction) join() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.calls > 0 {
		t.calls++
	}
	return t.calls > 0
}

func (t *transaction) leave(interrupted bool) {
	t.mu.Lock()
	t.calls--
	last := t.calls == 0
	t.mu.Unlock()
	if last && interrupted && t.id != "" {
		time.AfterFunc(commitTime, t.end)
	} else if last {
		t.end()
	}
}

func (t *transaction) end() {
	if t.prolong != nil {
		t.prolong.Stop()
	}
	var caches sync.WaitGroup
	defer caches.Wait()
	for e, p := range t.parts {
		caches.Add(1)
		go func(e *engine, p *part) { // Side by side, so that an outage costs one timeout in all.
			defer caches.Done()
			t.endIn(e, p)
		}(e, p)
	}
}

func (t *transaction) endIn(e *engine, p *part) {
	var writes, undone []write
	for target, changes := range p.changes {
		w := closing(changes, t.id)
		if slices.ContainsFunc(changes, func(c change) bool { return c.scope.undone() }) {
			undone = append(undone, write{target: target, invalidation: w.invalidation})
		}
		if t.keys[target.name] != e {
			w.put = nil
		} else if w.put != nil && !t.locksRows.Load() {
			w.put = append(slices.Clip(w.put), "lag", millis(time.Since(t.began)))
		}
		writes = append(writes, w)
	}
	for i := 0; undone != nil && i < len(repeatAfter); i++ {
		time.AfterFunc(repeatAfter[i], func() {
			e.spawn(func() { _, _ = e.outbox.send(context.Background(), undone, false) })
		})
	}
	if name, err := e.outbox.send(t.ctx, writes, true); err != nil {
		e.policy.warn(t.ctx, "could not close a change", name, err)
	} else if len(p.fills) > 0 && !t.silent {
		t.fill(e, p.fills)
	}
}

// closing returns the write that ends the changes of one key or tag: the last if that is a put, and
// else an invalidation that does what all do. Either has the highest version. The value and version
// of one that was rolled back were never the row's.
func closing(changes []change, id string) write {
	w := write{target: changes[0].target, id: id, invalidation: invalidation{stale: maxDuration, version: noVersion}}
	for _, c := range changes {
		if c.scope.undone() {
			c.put, c.invalidation = nil, invalidation{stale: c.stale, version: noVersion}
		}
		w = w.and(c.write)
		w.put = c.put
	}
	return w
}

// fill stores what the transaction has loaded, in the keys that nobody has filled or is loading.
func (t *transaction) fill(e *engine, fills map[string]deferredFill) {
	var questions []question
	batch := randomID()
	for key, f := range fills {
		if !f.scope.undone() && t.keys[key] == nil && !e.siblings.isUnsent(key) && !e.isDown(t.ctx, f.policy, key) {
			questions = append(questions, question{key: key, batch: batch})
		}
	}
	shares, _ := e.tryLocks(newCaller(t.ctx, e.policy, nil), questions...)
	var endings []ending
	for _, won := range shares {
		if won.leads {
			f := fills[won.lock.key]
			endings = append(endings, won.lock.fill(f.policy, f.scope, f.data))
		}
	}
	e.giveBack(endings)
}
