package cacheguard

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/redis/go-redis/v9"
)

// maxCorrupt is how many stored values one call replaces because it cannot decode them. After
// that, something else keeps writing the key, and the caller loads for itself.
const maxCorrupt = 3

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
	value, f, err := c.fresh(ctx, key, options)
	if f == nil {
		return value, err
	}
	return f.run(oneKey(func(ctx context.Context, _ *Load) (T, error) { return loader(ctx) }))
}

// FetchWith is like [Typed.Fetch], for a loader that needs the key's floor, gives tags or a
// version, or may keep its result out of the cache.
func (c *Typed[T]) FetchWith(ctx context.Context, key string, loader func(context.Context, *Load) (T, error), options ...Option) (T, error) {
	value, f, err := c.fresh(ctx, key, options)
	if f == nil {
		return value, err
	}
	return f.run(oneKey(loader))
}

func oneKey[T any](loader func(context.Context, *Load) (T, error)) batchLoader[T] {
	return func(ctx context.Context, loads []*Load, results []result[T]) (err error) {
		if results[0].value, err = loader(ctx, loads[0]); errors.Is(err, ErrNotFound) {
			results[0], err = result[T]{err: err}, nil
		}
		return err
	}
}

// fresh is all that a hit runs. Otherwise it returns the rest of the fetch, or an error.
func (c *Typed[T]) fresh(ctx context.Context, key string, options []Option) (value T, _ *fetch[T], err error) {
	e, s := c.engine, scopeOf(ctx)
	p, err := c.begin(options)
	if err == nil {
		err = runningIn(ctx).checkKey(e.identity, key)
	}
	if err != nil {
		return value, nil, err
	}
	if f := bypass[T](ctx, e, p, s, key); f != nil {
		return value, f, nil
	}
	// A guard in another slot is asked before the locking read, and must not hide a value.
	if e.misses.skipsFresh() && ctx.Err() == nil && !private(p, s) && (p.guard == nil || e.oneNode) {
		f := newFetch[T](ctx, e, p, s, key)
		f.skipped = true
		return value, f, nil
	}
	return readFresh[T](ctx, e, p, s, key)
}

func readFresh[T any](ctx context.Context, e *engine, p *policy, s *scope, key string) (value T, _ *fetch[T], err error) {
	cmd := freshCmd(ctx, key, margin(p, s))
	if e.readReplicas {
		e.read(ctx, cmd)
		err = cmd.Err()
	} else {
		err = e.client.Process(ctx, cmd)
	}
	if err == nil {
		if value, err = decodeReply[T](p, key, cmd); err == nil {
			e.misses.hit()
			p.emit(ctx, Event{Kind: EventHit, Key: key})
			return value, nil, nil
		}
	}
	f := newFetch[T](ctx, e, p, s, key)
	if err = f.notFresh(cmd, err); err != nil {
		return value, nil, p.failed(ctx, key, err)
	}
	return value, f, nil
}

// private reports whether a caller loads with no lock and shares nothing, because it may see rows
// that are not committed, or its view is older than the server can judge.
func private(p *policy, s *scope) bool {
	return s != nil && (s.hasWritten() || s.lag(time.Now(), p.lag) > maxShort)
}

// margin returns how long a value must stay fresh to be a plain hit.
func margin(p *policy, s *scope) time.Duration {
	if private(p, s) { // It cannot refresh the value.
		return 0
	}
	return p.early
}

// bypass returns the fetch of a key that must not be read from Redis, or nil.
func bypass[T any](ctx context.Context, e *engine, p *policy, s *scope, key string) *fetch[T] {
	if s.changed(key) || e.isDown(ctx, p, key) || isUnsent(e.parking.pool, key) {
		return newFetch[T](ctx, e, p, s, key).direct()
	}
	return nil
}

// A fetch is one caller's search for a key that was not a hit.
type fetch[T any] struct {
	ctx      context.Context
	engine   *engine
	policy   *policy
	scope    *scope
	question question
	view     time.Time
	deadline time.Time // Of its wait.
	skipped  bool      // It has not sent CACHE.FRESH.
	alone    bool
	gated    bool // It has seen that it waits for no lock.
	corrupt  *string
	corrupts int
	counted  bool // As a hit or a miss.
}

func newFetch[T any](ctx context.Context, e *engine, p *policy, s *scope, key string) *fetch[T] {
	f := &fetch[T]{ctx: ctx, engine: e, policy: p, scope: s, question: newQuestion(p, key), view: time.Now()}
	if f.deadline = f.view.Add(p.maxWait); s != nil {
		f.view = s.began
	}
	return f
}

func (f *fetch[T]) direct() *fetch[T] {
	f.question = question{key: f.question.key, direct: f.policy.directLoads}
	if f.question.direct == 0 { // The user has set no limit.
		f.question.direct = math.MaxInt32
	}
	return f
}

// notFresh decides how to go on after CACHE.FRESH, or the decoding of its value, gave err. It
// returns an error if there is no way.
func (f *fetch[T]) notFresh(cmd *redis.StringCmd, err error) error {
	e, key := f.engine, f.question.key
	if errors.Is(err, ErrCodec) {
		f.noteCorrupt(cmd.Val(), err)
		return nil
	}
	if interrupted(err) {
		return nil
	}
	if err = e.explain(f.ctx, key, err); err != nil && e.goesDirect(f.ctx, f.policy, key, err) {
		f.direct()
		return nil
	}
	return err
}

func (f *fetch[T]) noteCorrupt(value string, err error) {
	f.policy.warn(f.ctx, "loading a key again, because its value cannot be decoded", f.question.key, err)
	f.corrupt = &value
	if f.corrupts++; f.corrupts > maxCorrupt {
		f.direct().alone = true
	}
}

func (f *fetch[T]) count(kind EventKind) {
	if !f.counted {
		f.counted = true
		f.policy.emit(f.ctx, Event{Kind: kind, Key: f.question.key})
	}
}

func (f *fetch[T]) run(loader batchLoader[T]) (T, error) {
	r := f.result(loader)
	if r.unstored {
		taint(f.ctx)
	}
	return r.value, r.err
}

func (f *fetch[T]) result(loader batchLoader[T]) result[T] {
	for {
		o := f.share()
		if o.hold != nil {
			f.engine.misses.miss()
			return lead(f.ctx, o.hold, []*fetch[T]{f}, loader)[0]
		}
		if f.skipped && o.err != nil && !o.loaded && o.err != ErrClosed && ended(f.ctx) == nil { // The server may still serve reads.
			value, rest, err := readFresh[T](f.ctx, f.engine, f.policy, f.scope, f.question.key)
			if f = rest; f == nil {
				return result[T]{value: value, err: err}
			}
		} else if r, done := f.take(o); done {
			if o.status == statusAbsent && !o.waited {
				f.engine.misses.miss()
			} else if o.status == statusHit && !o.waited && !o.unstored {
				f.engine.misses.hit()
			}
			return r
		}
	}
}

// share waits for the outcome of a locking read.
func (f *fetch[T]) share() outcome {
	if private(f.policy, f.scope) {
		miss := answer{status: statusMiss, floor: noVersion}
		return outcome{answer: miss, hold: f.engine.newHold(f.ctx, f.policy, f.scope, lock{f.question.key, miss})}
	}
	c := &caller{ctx: f.ctx, policy: f.policy, scope: f.scope, view: f.view, deadline: f.deadline, corrupt: f.corrupt}
	q := f.question
	if f.alone {
		q.only = c
	}
	if q.direct > 0 {
		q.depth = directDepth(f.ctx)
	}
	began := time.Now()
	o := f.engine.share(c, q)
	if o.waited {
		f.count(EventMiss)
		f.policy.emit(f.ctx, Event{Kind: EventWait, Key: q.key, Duration: time.Since(began)})
	}
	return o
}

// take turns an outcome that has no token into the caller's result, unless it must ask again.
func (f *fetch[T]) take(o outcome) (r result[T], done bool) {
	ctx, p, key := f.ctx, f.policy, f.question.key
	switch r.unstored = o.unstored && o.err == nil; {
	case o.again || o.pass:
		f.alone = f.alone || o.pass
		return r, false
	case o.gated && !f.gated: // The lock may have only just ended, so it reads once more.
		f.gated, f.alone = true, true
		return r, false
	case o.err != nil && (o.loaded || o.err == ctx.Err()):
		r.err = o.err
	case o.err != nil:
		if f.engine.goesDirect(ctx, p, key, o.err) {
			f.direct().deadline = time.Now().Add(p.maxWait)
			return r, false
		}
		r.err = p.failed(ctx, key, o.err)
	case o.status == statusAbsent:
		f.count(EventHit)
		r.err = ErrNotFound
	case o.status == statusHit:
		if r.value, r.err = decode[T](p, key, o.value); r.err != nil {
			f.noteCorrupt(o.value, r.err)
			return r, false
		}
		f.count(EventHit)
	default:
		f.count(EventMiss)
		shed := o.shed()
		r.unstored = true
		p.emit(ctx, Event{Kind: EventShed, Key: key, Err: shed})
		if fallback, ok := p.fallback.(func(context.Context, string, *ShedError) (T, error)); ok {
			r.value, r.err = fallback(ctx, key, shed)
		} else {
			r.err = shed
		}
	}
	return r, true
}

// lead loads or refreshes the hold's keys, and returns their results. Those and the fetches are in
// the order of the hold's locks.
func lead[T any](ctx context.Context, h *hold, fetches []*fetch[T], loader batchLoader[T]) []result[T] {
	handedOn := false
	defer func() {
		if !handedOn { // The codec or the event callback has panicked.
			h.abandon()
		}
	}()
	p := h.policy
	stored := map[int]result[T]{}
	for i, l := range h.locks {
		if l.status == statusHit {
			if value, err := decode[T](p, l.key, l.value); err == nil {
				fetches[i].count(EventHit)
				stored[i] = result[T]{value: value, unstored: l.unstored}
			} else {
				p.warn(ctx, "loading a key again, because its value cannot be decoded", l.key, err)
			}
		}
		fetches[i].count(EventMiss)
	}
	handedOn = true
	background := p.refreshes > 0 && h.scope == nil && len(stored) == len(h.locks)
	var results []result[T]
	if background {
		results = make([]result[T], len(stored))
		refresh(h, loader)
	} else {
		results = load(ctx, h, loader)
	}
	logged := false
	for i, stale := range stored {
		if r := results[i]; r.failed && !logged {
			logged = true
			p.log(ctx, "serving a stale value: its refresh failed", h.locks[i].key, r.err)
		}
		if background || results[i].failed {
			results[i] = stale
		}
	}
	return results
}
